"""For what R, SQL or Python has and this language lacks: the nearest thing that works."""


def _each(hints: dict[str, str]) -> dict[str, str]:
    return {word: f" {hint}" for words, hint in hints.items() for word in words.split()}


FOR_SIGN = _each(
    {
        "$ @": "Write the column's name alone, as in `x` for `d$x`.",
        "[": "Name a column, and choose rows by a condition in the field `where`.",
        "::": "Leave the package's name out.",
        "=": "To compare, write `==`.",
        "&& and AND": "Join conditions with `&`.",
        "|| or OR": "Join conditions with `|`.",
        "not NOT": "Negate a condition with `!`.",
        "in IN": "Write x %in% c(1, 2).",
        "is IS": "Write is.na(x) or !is.na(x).",
        "between BETWEEN": "Write x >= 1 & x <= 2.",
        "%": "The signs with `%` are `%%`, `%/%` and `%in%`.",
        "< <= > >= == != ! & %% %/%": "As a term, a condition or a remainder stands in I(), as in I(x > 0).",
    }
)

FOR_FUNCTION = _each(
    {
        "rcs nsk cr": "For a natural spline, use ns(x, df=4).",
        "lo loess pspline pb gp sp": "For a smooth, use s(x), or te(x, z) of several numbers.",
        "pol polym": "Use poly(x, 2) for each number, and cross them with `*`.",
        "lspline lsp": "Use bs(x, knots=c(1, 2), degree=1).",
        "cut2 ntile qcut cut_number findInterval": "Use cut(x, quantile(x, 0:4 / 4), include.lowest=TRUE).",
        "logit": "Use qlogis(x).",
        "inv.logit invlogit expit sigmoid": "Use plogis(x).",
        "ln np.log": "Use log(x).",
        "pow power np.power": "Use I(x^2).",
        "ceil": "Use ceiling(x).",
        "signif": "Use round(x, digits).",
        "least clip np.minimum": "Use pmin(x, cap).",
        "greatest np.maximum": "Use pmax(x, floor).",
        "if_else fifelse case_when if iif np.where recode switch": "Use ifelse(condition, yes, no).",
        "isna isnull is.null is.nan complete.cases": "Use is.na(x).",
        "coalesce replace_na fillna": 'Use ifelse(is.na(x), 0, x), or set `missing` to "impute".',
        "center standardize std": "Use scale(x), or scale(x, scale=FALSE).",
        "paste paste0": "Use interaction(a, b).",
        "fct_relevel Treatment contr.treatment": 'Use relevel(g, ref="a").',
        "reorder fct_reorder rev": 'Use factor(g, levels=c("b", "a")).',
        "Sum Helmert contr.sum contr.helmert contr.poly": "A factor has a reference level here: C(g, ref=…).",
        "i": "Use C(g, ref=…), and `:` for an interaction.",
        "Q": "Put the name in back quotes.",
        "toep homcs homdiag ou": "A random effect's covariance is that of (x | g), diag(), cs() or ar1().",
        "wday weekdays dayofweek": "Use weekday(t), which is 1 on Monday.",
        "mday": "Use day(t).",
        "months format strftime": "Use year(t), month(t), day(t), weekday(t) or hour(t).",
        "difftime": "Use I(end - start), which counts days.",
        "Error random frailty": "For a random effect, use (1 | g).",
        "strata": "To give each group its own intercept, absorb it: y ~ x | g.",
        "cluster": 'Set `covariance` to {"cluster": "g"}.',
        "Surv": "Survival times are fitted as a poisson count of events, with the time at risk as `exposure`.",
        "cbind": "Join terms with `+`. cbind() stands only left of `~`.",
        "s te ti t2 poly bs ns": "It stands as a term of its own, and not inside a calculation.",
        "lag lead diff cumsum rank ave l d": "Each row is worked out alone, so add this as a column beforehand.",
    }
)
