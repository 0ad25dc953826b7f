"""The main results as a booktabs table, to ``\\input`` in a paper."""

import re

from sb3_gauss.compare.report import statistics
from sb3_gauss.compare.report.results import Results
from sb3_gauss.compare.report.section import label, number_format
from sb3_gauss.compare.report.statistics import Estimate

_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi o pi rho varsigma sigma tau upsilon phi "
    "chi psi omega"
)
_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "{}$&#_%"}
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", '"': r"\texttt{\char34}", "`": r"\textasciigrave{}"}
    # After a line break, LaTeX would read [ and * as options of the previous row.
    | {"'": r"\textquotesingle{}", "[": "{[}", "*": "{*}"}
    | {chr(0x3B1 + i): "$o$" if name == "o" else f"$\\{name}$" for i, name in enumerate(_GREEK.split())}
)


def escape(text: str) -> str:
    """Return LaTeX that prints ``text`` as it is."""
    return re.sub(r"([-,])(?=\1)", r"\1{}", " ".join(text.split()).translate(_ESCAPES))  # -- is a ligature


def table(results: Results) -> str:
    """Return a ``tabular`` with a block of rows for each task, and one for the aggregate of several."""
    metrics = results.metrics(*results.envs)
    width = 3 + len(metrics)
    lines = [
        r"% Needs \usepackage{booktabs}. Means over seeds, with 95% intervals.",
        rf"\begin{{tabular}}{{lc{'r' * (width - 2)}}}",
        r"\toprule",
        " & ".join(["arm", "runs", "return", *(escape(label(name)) for name in metrics)]) + r" \\",
    ]

    def add_block(title: str, envs: list[str], returns: dict[str, Estimate | None], spec: str) -> None:
        lines.extend([r"\midrule", rf"\multicolumn{{{width}}}{{l}}{{\emph{{{escape(title)}}}}} \\"])
        columns = [_cells(returns, spec)]
        for name in metrics:
            estimates = {arm: results.metric(arm, envs, name) for arm in returns}
            columns.append(_cells(estimates, number_format(estimates.values(), name)))
        for arm, *cells in zip(returns, *columns, strict=True):
            done, planned = (sum(len(results.runs(arm, env, *kind)) for env in envs) for kind in (["done"], []))
            count = str(done) if done == planned else f"{done} of {planned}"
            lines.append(" & ".join([escape(arm), count, *cells]) + r" \\")

    for env in results.envs:
        returns = {arm: results.mean_return(arm, env) for arm in results.arms if results.runs(arm, env)}
        add_block(env, [env], returns, number_format(returns.values()))
    envs = results.common_envs()
    if len(envs) > 1:
        scores = results.across_tasks()
        aggregate = {arm: statistics.interquartile_mean(scores[arm]) if arm in scores else None for arm in results.arms}
        add_block(f"Across {len(envs)} tasks (return: normalised interquartile mean)", envs, aggregate, ".2f")
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def _cells(estimates: dict[str, Estimate | None], spec: str) -> list[str]:
    def cell(value: float, interval: tuple[float, float] | None) -> str:
        brackets = rf" {{\scriptsize$[{interval[0]:{spec}}, {interval[1]:{spec}}]$}}" if interval else ""
        return f"${value:{spec}}${brackets}"

    return [cell(*estimate) if estimate else "--" for estimate in estimates.values()]
