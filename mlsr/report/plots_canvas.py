"""What the figures of data and curves share: their options, and the drawing of rows, curves and bands."""

from typing import Any

import numpy as np

from mlsr.control import check_choice, check_flag
from mlsr.errors import MlsrError
from mlsr.formula.table import n_rows
from mlsr.inference import forecast, intervals
from mlsr.inference.model import own_codes
from mlsr.report import plots_style as style
from mlsr.report.fitted import Fitted
from mlsr.report.plots_layout import Arm, Held, Layout, Variable

ADJUSTED = "partial residuals"


class Canvas(Layout):
    """A layout with the user's options, which are checked before any figure opens."""

    def __init__(
        self,
        fit: Fitted,
        log: str | bool | None,
        interval: str | None = None,
        alpha: float = 0.05,
        adjust: bool = False,
    ) -> None:
        super().__init__(fit)
        check_choice("log", log or None, (None, "x", "y", "xy"))
        check_choice("interval", interval, ("confidence", "prediction", None))
        intervals.check_alpha(alpha)
        self.log, self.interval, self.alpha = log, interval, alpha
        self.log_y = log in ("y", "xy")
        # Successes and failures cannot be moved.
        self.adjust = check_flag("adjust", adjust) and fit.model.noise.family.link.move is not None
        self.notes: dict[str, None] = {}
        if self.log_y and self.spec.y.max() <= 0:
            raise MlsrError(f"log={log!r} needs positive values of {self.spec.response}, and it has none.")

    def log_x(self, axis: Variable) -> bool:
        """Tell whether an axis is logarithmic: if asked, and by default if the formula takes only its logarithm."""
        if self.log not in ("x", "xy") or axis.categories:
            return self.log is not False and self.is_logged(axis)
        if axis.place(axis.values).min() < 0:
            raise MlsrError(f"log={self.log!r} cannot show the negative values of {axis.name}. Choose another x=.")
        return True

    def grid(self, axis: Variable, span: np.ndarray) -> np.ndarray:
        """Return values that run evenly along an axis, over the range of ``span``."""
        return axis.grid(span, self.log_x(axis) or (axis.shown is not None and span.min() > 0))

    def heights(self, axis: Variable, rows: np.ndarray, held: Held) -> tuple[np.ndarray, str]:
        """Return the responses and their name. Adjusted ones are moved to the ``held`` terms and no crossed effects."""
        spec, model, move = self.spec, self.model, self.model.noise.family.link.move
        differing = [each for each in self.others(axis) if _differs(each, rows, held)]
        if differing:
            self.notes["curves hold other terms at typical values"] = None
        if crossed := [level.name for level in spec.levels if level.crossed]:
            self.notes[f"effects of {' and '.join(crossed)} left out"] = None
        if move is None or not self.adjust or not (differing or crossed):
            return spec.y[rows], "data"
        codes = own_codes(spec)[:, rows]
        fitted = model.link(spec.x[:, rows], codes)
        codes[np.flatnonzero(model.crossed)] = -1
        x = self.moved(rows, {leaf: held.leaves[leaf] for each in differing for leaf in each.leaves})
        self.notes["the points are moved to match"] = None
        return move(spec.y[rows], model.link(x, codes) - fitted), ADJUSTED

    def points(self, axes: Any, axis: Variable, arm: Arm, rows: np.ndarray, heights: np.ndarray, label: str) -> None:
        """Draw some of an arm's rows."""
        censoring = None if self.spec.censoring is None else self.spec.censoring[rows]
        style.scatter(axes, axis.place(axis.values[rows]), heights, label, censoring, arm.colour)

    def fitted_marks(self, axes: Any, axis: Variable, arm: Arm, rows: np.ndarray, held: Held) -> None:
        """Mark the rows' own fitted values, if the rows were not adjusted and those do not lie on the curve."""
        off = any(self.model.crossed) or any(_differs(each, rows, held) for each in self.others(axis))
        if off and not self.adjust:
            values = self.curve(self.spec.x[:, rows], own_codes(self.spec)[:, rows])
            looks = {"ls": "", "marker": "_", "ms": 5, "mew": 1, "alpha": 0.7, "color": arm.colour or style.FIT}
            style.line(axes, axis.place(axis.values[rows]), values, label="fitted values", **looks)

    def band(self, axes: Any, along: np.ndarray, x: np.ndarray, codes: np.ndarray | None, colour: str) -> None:
        """Draw the interval about a curve, as ``predict`` gives it."""
        if self.interval is None:
            return
        model, for_rows = self.model, self.interval == "prediction"
        codes = model.population(len(along)) if codes is None else codes
        drawn = ~np.array(model.crossed, bool) | (not self.adjust)
        fresh, weights = (codes < 0) & drawn[:, None] & for_rows, np.ones(len(along)) if for_rows else None
        _, lower, upper = forecast.band(self.fit.finalists, x, codes, fresh, weights, self.alpha, "response")
        if self.log_y:
            lower = np.maximum(lower, 1e-3 * self.spec.y[self.spec.y > 0].min())
        label = f"{100 * (1 - self.alpha):g}% {self.interval} band"
        axes.fill_between(along, lower, upper, color=colour, alpha=0.18, lw=0, label=label)

    def scale(self, axes: Any, axis: Variable, label: bool = True) -> None:
        """Set a panel's scales, and name its axis."""
        if self.log_x(axis):
            style.logarithmic(axes, "x", axis.place(axis.values))
        elif axis.categories or len(np.unique(axis.values)) == 2:
            occurring = np.unique(axis.values)
            shown = occurring[style.evenly(len(occurring), 12)]
            names = [style.short(axis.categories[k], 14) for k in shown] if axis.categories else None
            axes.set_xticks(axis.place(shown), names, **({"rotation": 90} if len("".join(names or [])) > 30 else {}))
        if self.log_y:
            style.logarithmic(axes, "y", self.spec.y)
            if hidden := np.count_nonzero(self.spec.y <= 0):
                self.notes[f"{n_rows(hidden)} at or below zero not shown"] = None
        if label:
            axes.set_xlabel(axis.name)

    def finish(self, figure: Any, panels: list[Any], arms: list[Arm], title: str | None = None) -> Any:
        """Add the legend, the title and the notes."""
        figure.supylabel(self.spec.response, fontsize=10)
        style.legend(figure, *panels, colours={arm.label: arm.colour for arm in arms if arm.label and arm.colour})
        return style.finish(figure, title or heading(self.fit), "; ".join(self.notes))


def _differs(variable: Variable, rows: np.ndarray, held: Held) -> bool:
    return any(np.any(own != held.leaves[leaf]) for leaf, own in variable.setting(variable.values[rows]).items())


def heading(fit: Fitted) -> str:
    """Write the fitted equation as a title."""
    noise, response = fit.model.noise, fit.model.encoder.response.name
    link, apart = noise.family.link.name, "/(1 - zero_share)" * (noise.zero_share is not None)
    return f"{response if link == 'identity' else f'{link}(mean of {response}{apart})'} = {fit.wording.text}"
