"""Teach Griffe, which reads the package's source for the API reference, about our constructors and docstrings."""

import re

import griffe

_DATACLASS_DECORATOR = "sb3_gauss.arguments.fields_as_arguments"
_SPHINX_ROLE = re.compile(r":(?:class|func|meth):`(\w+)`")


def _walk(parent):
    """Yield every object that is defined under ``parent``, leaving out imports."""
    for member in parent.members.values():
        if not member.is_alias:
            yield member
            yield from _walk(member)


class ApiReference(griffe.Extension):
    """Gives the algorithms their real signatures, and turns Sphinx's cross-references into links."""

    def on_class_members(self, *, cls, **kwargs):
        """Griffe derives a constructor from the fields only for a class that is decorated as a dataclass."""
        for decorator in cls.decorators:
            if decorator.callable_path == _DATACLASS_DECORATOR:
                decorator.value = griffe.ExprName("dataclasses.dataclass")
                _tidy_fields(cls)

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


def _tidy_fields(cls):
    """Hide SB3's internal argument, and show the value of a default that is a constant of the module."""
    cls.members.pop("_init_setup_model", None)
    for field in cls.members.values():
        if field.is_attribute and isinstance(field.value, griffe.ExprName):
            constant = cls.module.members.get(field.value.name)
            if constant is not None and not constant.is_alias and constant.is_attribute:
                field.value = constant.value


def _link_roles(obj, paths):
    """Replace each role, such as ``:class:`PPO```, by a link. A name that the reference lacks stays plain code."""
    owner = obj if obj.is_class else obj.parent

    def link(match):
        path = f"{owner.path}.{match[1]}" if match[1] in owner.members else paths.get(match[1], match[1])
        return f'<autoref identifier="{path}" optional><code>{match[1]}</code></autoref>'

    obj.docstring.value = _SPHINX_ROLE.sub(link, obj.docstring.value)
