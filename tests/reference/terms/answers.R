# Rscript answers.R requests.json answers.json: the answers of mgcv, lme4 or fixest. generate.py calls it.
paths <- commandArgs(TRUE)
or <- function(value, default) if (is.null(value)) default else value

family_of <- function(spec) {
  link <- spec$link
  eval(switch(spec$family,
    gaussian = bquote(gaussian(.(link))),
    poisson = bquote(poisson(.(link))),
    bernoulli = ,
    binomial = bquote(binomial(.(link))),
    gamma = bquote(Gamma(.(link))),
    inverse_gaussian = bquote(inverse.gaussian(.(link))),
    negative_binomial = quote(nb()),
    beta = quote(betar(eps = 1e-12)),
    tweedie = if (spec$power == "estimate") quote(tw()) else bquote(Tweedie(.(spec$power), power(0))),
    ordinal = bquote(ocat(R = .(length(spec$classes)))),
    softmax = bquote(multinom(K = .(length(spec$classes) - 1)))
  ))
}

coefficient_table <- function(estimates, covariance) {
  list(name = I(names(estimates)), estimate = I(unname(estimates)), std_error = I(unname(sqrt(diag(covariance)))))
}

by_mgcv <- function(formula, d, spec, case) {
  library(mgcv)
  if (spec$family == "softmax") formula <- c(list(formula), rep(list(formula[-2]), length(spec$classes) - 2))
  control <- gam.control(epsilon = 1e-10, newton = list(conv.tol = 1e-9))
  asked <- or(spec$smoothing, list(method = "REML", select = FALSE, gamma = 1))
  fit <- gam(formula, family_of(spec), d, .w, method = asked$method, select = asked$select, gamma = asked$gamma,
             knots = case$knots, control = control)
  found <- predict(fit, d[case$rows + 1, ], type = "response", se.fit = TRUE)
  tests <- summary(fit, re.test = FALSE)$s.table
  answer <- list(mean = found$fit, mean_error = found$se.fit, edf = sum(fit$edf), random_effects = list())
  # Its errors of an ordinal model's probabilities take the thresholds as known.
  if (spec$family == "ordinal") answer$mean_error <- NULL
  # mgcv has another kind of test for a cyclic smooth, which is left out.
  smooths <- Filter(function(smooth) !inherits(smooth, "random.effect"), fit$smooth)
  edf <- vapply(smooths, function(smooth) sum(fit$edf[smooth$first.para:smooth$last.para]), 0)
  answer$smooths <- if (length(edf)) list(edf = I(edf))
  if (length(edf) && NROW(tests) == length(edf)) answer$smooths[c("df", "p_value")] <- list(I(tests[, 2]), I(tests[, 4]))
  # It has one row for all the curves of bs="fs", and the engine has one for each.
  if (any(vapply(smooths, inherits, NA, "fs.interaction"))) answer$smooths <- NULL
  if (!spec$family %in% c("ordinal", "softmax")) {
    listed <- seq_len(fit$nsdf)
    answer$coefficients <- coefficient_table(coef(fit)[listed], fit$Vp[listed, listed, drop = FALSE])
  }
  answer$scale <- if (fit$scale.estimated) fit$scale
  for (smooth in Filter(function(smooth) inherits(smooth, "random.effect"), fit$smooth)) {
    own <- smooth$first.para:smooth$last.para
    variance <- or(fit$reml.scale, 1) * smooth$S.scale / fit$sp[[smooth$first.sp]]
    answer$random_effects <- c(answer$random_effects, list(list(
      group = smooth$term[1], term = or(if (smooth$dim > 1) smooth$term[2], "(Intercept)"), std_dev = sqrt(variance),
      levels = levels(d[[smooth$term[1]]]), effect = unname(coef(fit)[own]), std_error = sqrt(diag(fit$Vp))[own]
    )))
  }
  answer
}

by_lme4 <- function(formula, d, spec, case) {
  library(lme4)
  control <- lmerControl("bobyqa", optCtrl = list(rhoend = 1e-10, maxfun = 1e5))
  fit <- lmer(formula, d, REML = !identical(spec$smoothing$method, "ML"), weights = .w, control = control)
  # lme4's own errors of the levels take the fixed effects as known. These, from Henderson's equations, do not.
  lambda <- as.matrix(getME(fit, "Lambda"))
  fixed <- seq_along(fixef(fit))
  both <- cbind(getME(fit, "X"), as.matrix(getME(fit, "Z")) %*% lambda)
  information <- crossprod(both * sqrt(d$.w))
  inverse <- chol2inv(chol(information + diag(rep(0:1, c(length(fixed), ncol(lambda))))))
  errors <- function(rows, inverse) sigma(fit) * unname(sqrt(rowSums((rows %*% inverse) * rows)))
  level_errors <- errors(lambda, inverse[-fixed, -fixed])
  answer <- list(
    mean = unname(fitted(fit)[case$rows + 1]), mean_error = errors(both[case$rows + 1, ], inverse),
    edf = sum(inverse * information), dispersion = sigma(fit)^2,
    coefficients = coefficient_table(fixef(fit), as.matrix(vcov(fit)))
  )
  terms <- getME(fit, "cnms")
  for (at in seq_along(terms)) for (k in seq_along(terms[[at]])) {
    own <- seq(getME(fit, "Gp")[at] + k, getME(fit, "Gp")[at + 1], by = length(terms[[at]]))
    variances <- VarCorr(fit)[[at]]
    answer$random_effects <- c(answer$random_effects, list(list(
      group = names(terms)[at], term = terms[[at]][k], std_dev = sqrt(variances[k, k]),
      correlations = I(unname(attr(variances, "correlation")[k, -k])),
      levels = levels(getME(fit, "flist")[[names(terms)[at]]]),
      effect = as.vector(getME(fit, "b"))[own], std_error = level_errors[own]
    )))
  }
  answer
}

by_fixest <- function(formula, d, spec, case) {
  library(fixest)
  covariance <- if (is.list(spec$covariance)) reformulate(spec$covariance$cluster) else spec$covariance
  covariance <- if (is.character(covariance)) c(model = "iid", robust = "hetero")[[covariance]] else covariance
  options <- list(formula, d, fixef.rm = "none", fixef.tol = 1e-10, notes = FALSE)
  fit <- switch(spec$family,
    gaussian = do.call(feols, c(options, list(weights = ~.w))),
    negative_binomial = do.call(fenegbin, options),
    do.call(feglm, c(options, list(family = family_of(spec), weights = ~.w, glm.tol = 1e-12, glm.iter = 200)))
  )
  # The engine's sandwich has no correction for the number of coefficients.
  correction <- ssc(K.adj = spec$family == "gaussian" && identical(covariance, "iid"), K.fixef = "full", K.exact = TRUE)
  listed <- setdiff(names(coef(fit)), ".theta")
  covariance <- vcov(fit, covariance, ssc = correction)[listed, listed, drop = FALSE]
  indicators <- lapply(fit$fixef_id, function(level) outer(level, seq_len(max(level)), "==") * 1)
  list(
    mean = fitted(fit)[case$rows + 1], edf = qr(do.call(cbind, indicators))$rank + length(listed),
    coefficients = coefficient_table(coef(fit)[listed], covariance)
  )
}

answer <- function(case) {
  spec <- case$spec
  d <- as.data.frame(case$data)
  for (name in case$factors) d[[name]] <- factor(d[[name]], sort(unique(d[[name]]), method = "radix"))
  if (length(spec$classes)) d[[case$target]] <- match(d[[case$target]], spec$classes) - (spec$family != "ordinal")
  d$.w <- if (is.null(spec$weights)) 1 else d[[spec$weights]]
  get(paste0("by_", case$peer))(as.formula(case$formula), d, spec, case)
}

cases <- jsonlite::fromJSON(paths[1], simplifyDataFrame = FALSE)
answers <- lapply(cases, function(case) tryCatch(answer(case), error = function(e) list(error = conditionMessage(e))))
jsonlite::write_json(answers, paths[2], auto_unbox = TRUE, digits = I(9), na = "null", null = "null")
