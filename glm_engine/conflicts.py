"""The options of a request that do not go together."""

from glm_engine.errors import listing
from glm_engine.families import FAMILIES
from glm_engine.formula.target import counts_of
from glm_engine.spec import Spec


def conflict_in(spec: Spec) -> str | None:
    """Why the options of a resolved request do not go together, with the remedy."""
    family, solver, penalty = FAMILIES[spec.family], spec.solver, spec.penalty
    for option in ("trials", "classes", "positive_class", "power", "theta", "firth"):
        if getattr(spec, option) != Spec.model_fields[option].default and option not in family.options:
            takers = [other.name for other in FAMILIES.values() if option in other.options]
            return f"`{option}` does not apply to the {family.name} family, only to {listing(takers)}. Leave it out."
    perceptron, literal, newton = not family.has_likelihood, solver.learning_rate is not None, solver.method == "newton"
    sandwich = spec.covariance != "model"
    is_bounded = any(own.fixed is own.ratio is None for own in (spec.constraints or {}).values())
    needs_newton = spec.firth or (penalty and (penalty.l1_ratio > 0 or penalty.alpha == "cv" or literal))
    conflicts = [
        (
            spec.trials is not None and counts_of(spec),
            "The trials of cbind(successes, failures) are the sum of the two. Leave `trials` out.",
        ),
        (
            not family.takes_offset and (spec.offset is not None or spec.exposure is not None),
            f"The {family.name} family takes no `offset` or `exposure`: it has no single mean to shift. Leave it out.",
        ),
        (
            spec.exposure is not None and spec.link != "log",
            f"`exposure` multiplies the mean, so it needs the log link, not {spec.link}. "
            + ('Set `link` to "log".' if "log" in family.links and not spec.firth else "Leave it out."),
        ),
        (
            family.name == "ordinal" and not spec.intercept,
            "The ordinal family's thresholds are its intercepts, so keep the `intercept`.",
        ),
        (
            perceptron and (penalty or sandwich),
            "The perceptron has no likelihood, so `penalty` and `covariance` do not apply. Leave them out.",
        ),
        (
            perceptron and solver.method == "gd" and not literal,
            'The batch perceptron ("gd") needs `solver.learning_rate`. Leave `solver.method` out for the usual rule.',
        ),
        (
            newton and not perceptron and (literal or solver.epochs or solver.shuffle),
            "Newton's method has no `learning_rate`, `epochs` or `shuffle`. Leave them out"
            + ("." if needs_newton else ', or set `solver.method` to "sgd" or "gd".'),
        ),
        (
            literal and (penalty or spec.power == "estimate"),
            "With `solver.learning_rate` the textbook rule is applied literally, and it has no `penalty` and no "
            "estimated `power`. Leave the rate out.",
        ),
        (
            literal and spec.offset is spec.exposure is None and spec.link and not family.links[spec.link].takes_zero,
            f"With `solver.learning_rate` θ starts at 0, which gives no valid mean under the {spec.link} `link`. "
            "Leave the rate out, or use the default link.",
        ),
        (
            penalty and not newton and (penalty.l1_ratio > 0 or penalty.alpha == "cv"),
            'A `penalty` with `l1_ratio` above 0 or `alpha` "cv" needs `solver.method` "newton": '
            "gradient steps never land on exact zeros, and cannot follow a path.",
        ),
        (
            spec.covariance == "HC3" and (family.target in ("classes", "shares") or family.name == "beta"),
            f'HC3 needs one leverage for each row, which the {family.name} family lacks. Set `covariance` to "HC1".',
        ),
        (
            spec.tests == "likelihood" and (perceptron or literal),
            "Likelihood-ratio `tests` compare optima, which the perceptron and `solver.learning_rate` do not seek. "
            "Leave `tests` out.",
        ),
        (
            spec.tests == "likelihood" and (penalty or is_bounded),
            "Under a `penalty`, or `constraints` that are bounds or monotone, likelihood ratios are not χ². "
            "Leave `tests` out.",
        ),
        (
            spec.tests == "likelihood" and sandwich,
            "Likelihood-ratio `tests` trust the family's variance, which a robust `covariance` doubts. Leave one out.",
        ),
        (
            penalty and sandwich and not spec.cluster_columns,
            "A `penalty` biases the estimates more than robust errors could mend, so `covariance` does not apply. "
            "Leave it or `penalty` out.",
        ),
        (
            spec.constraints and (perceptron or family.name in ("softmax", "dirichlet")),
            f"`constraints` need one linear predictor and a likelihood, which the {family.name} family lacks. "
            "Leave them out.",
        ),
        (
            spec.constraints and not newton,
            'Gradient steps do not keep to `constraints`, so `solver.method` must be "newton".',
        ),
        (
            spec.constraints and spec.firth,
            "Firth's correction is that of an estimate with no `constraints`. Use them or `firth`, not both.",
        ),
        (
            spec.threshold and family.name != "bernoulli",
            '`threshold` needs the probability of one of two classes. Set `family` to "bernoulli", or leave it out.',
        ),
        (spec.firth and penalty, "`firth` is itself a penalty. Use it or `penalty`, not both."),
        (spec.firth and not newton, '`firth` needs the curvature at each step, so `solver.method` must be "newton".'),
        (
            spec.firth and spec.link != family.canonical,
            "Firth's penalty removes the bias only under the canonical link. Leave `firth` out"
            + ("." if spec.exposure else f', or set `link` to "{family.canonical}".'),
        ),
    ]
    return next((reason for conflict, reason in conflicts if conflict), None)
