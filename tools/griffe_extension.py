"""Teach Griffe, which reads the package's source for the API reference, about our docstrings."""

import re

import griffe

_SPHINX_ROLE = re.compile(r":(?:class|func|meth):`(\w+)`")


def _walk(parent):
    """Yield every object that is defined under ``parent``, leaving out imports."""
    for member in parent.members.values():
        if not member.is_alias:
            yield member
            yield from _walk(member)


class ApiReference(griffe.Extension):
    """Turns Sphinx's cross-references into links."""

    def on_package(self, *, pkg, **kwargs):
        """Link the cross-references, and give an undocumented method the docstring of the one that it overrides."""
        objects = list(_walk(pkg))
        paths = {obj.name: obj.path for obj in objects if obj.parent.is_module}
        for obj in objects:
            if obj.docstring:
                _link_roles(obj, paths)
            elif obj.is_function and obj.parent.is_class and not obj.name.startswith("_"):
                overridden = (base.members[obj.name] for base in obj.parent.mro() if obj.name in base.members)
                obj.docstring = next((method.docstring for method in overridden if method.docstring), None)


def _link_roles(obj, paths):
    """Replace each role, such as ``:class:`PPO```, by a link. A name that the reference lacks stays plain code."""
    owner = obj if obj.is_class else obj.parent

    def link(match):
        path = f"{owner.path}.{match[1]}" if match[1] in owner.members else paths.get(match[1], match[1])
        return f'<autoref identifier="{path}" optional><code>{match[1]}</code></autoref>'

    obj.docstring.value = _SPHINX_ROLE.sub(link, obj.docstring.value)
