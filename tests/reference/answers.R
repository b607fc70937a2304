# R's answers to a list of training requests:  Rscript answers.R REQUESTS.json ANSWERS.json
suppressMessages({library(splines); library(jsonlite); library(sandwich)})
options(warn = -1)
invisible(Sys.setlocale("LC_COLLATE", "C"))

# Levels are spelled [level], so that R names its coefficients as the engine does.
bracketed <- function(x, levels = sort(unique(x))) factor(x, levels, paste0("[", levels, "]"))
C <- function(x, ref = NULL) {
  x <- if (is.factor(x)) x else bracketed(x)
  if (is.null(ref)) x else factor(x, unique(c(paste0("[", ref, "]"), levels(x))))
}
cut <- function(x, breaks) {
  bands <- base::cut(x, c(-Inf, breaks, Inf), dig.lab = 12)
  bracketed(gsub(" ", "", bands), gsub(" ", "", levels(bands)))
}
# glm() learns a polynomial before it drops incomplete rows. Here they are dropped first, so it is shown them again.
poly <- function(x, degree, coefs = NULL) {
  if (is.null(coefs)) coefs <- attr(stats::poly(c(na.omit(eval(substitute(x), with_incomplete))), degree), "coefs")
  stats::poly(x, degree = degree, coefs = coefs)
}
as_frame <- function(columns) {
  as.data.frame(lapply(columns, function(x) if (is.character(x)) bracketed(x) else x), check.names = FALSE)
}
or <- function(value, default) if (is.null(value)) default else value

is_scaled <- function(spec) spec$family %in% c("gaussian", "gamma", "inverse_gaussian", "tweedie")

prepared <- function(columns, spec) {
  d <- as_frame(columns)
  role <- function(name, default) if (is.null(name)) rep(default, nrow(d)) else d[[name]]
  d$.w <- role(spec$weights, 1)
  d$.n <- role(spec$trials, 1)
  d$.o <- role(spec$offset, 0) + log(role(spec$exposure, 1))
  d$.e <- role(if (is_scaled(spec)) spec$exposure, 1)
  d
}

family_of <- function(spec) {
  link <- function(default) sub("inverse_squared", "1/mu^2", or(spec$link, default))
  switch(spec$family,
    gaussian = gaussian(link("identity")), bernoulli = , binomial = binomial(link("logit")),
    poisson = poisson(link("log")), gamma = , exponential = Gamma(link("log")),
    inverse_gaussian = inverse.gaussian(link("log")),
    negative_binomial = MASS::negative.binomial(or(spec$theta, 1)),
    tweedie = statmod::tweedie(var.power = or(spec$power, 1.5), link.power = 0))
}

# A small epsilon would also switch off the test for aliasing, so converge by restarting instead.
converged_glm <- function(formula, family, d, start = NULL, ...) {
  once <- function(start) do.call(glm, list(formula, family, d, quote(.w), start = start, maxit = 200, ...))
  fit <- tryCatch(once(start), error = function(e) {
    first <- family$linkfun(weighted.mean(d$.y / d$.n, d$.w))
    once(c(first, numeric(length(coef(lm(formula, d)) / NCOL(model.response(model.frame(formula, d)))) - 1)))
  })
  for (round in 1:100) {
    before <- coef(fit)
    fit <- once(replace(before, is.na(before), 0))
    if (max(abs(coef(fit) - before) / (abs(before) + 1e-9), na.rm = TRUE) < 1e-10) return(fit)
  }
  stop("R did not converge")
}

with_theta <- function(formula, d) {
  theta <- MASS::glm.nb(formula, d, weights = .w, maxit = 100)$theta
  for (round in 1:50) {
    fit <- converged_glm(formula, MASS::negative.binomial(theta), d)
    before <- theta
    theta <- c(MASS::theta.ml(fit$y, fitted(fit), sum(fit$prior.weights), fit$prior.weights, 200, 1e-11))
    if (theta > 1e4) break
    if (abs(theta / before - 1) < 1e-10) return(structure(fit, theta = theta))
  }
  stop("R did not converge")
}

covariance_of <- function(fit, spec, d, model) {
  if (is.null(spec$covariance)) return(model)
  if (identical(spec$covariance, "robust")) return(sandwich(fit))
  vcovCL(fit, d[[spec$covariance$cluster]], type = "HC0")
}

test_df <- function(spec, d, otherwise) {
  if (is.list(spec$covariance)) length(unique(d[[spec$covariance$cluster]][d$.w > 0])) - 1 else otherwise
}

table_of <- function(estimate, covariance, df = Inf) {
  error <- sqrt(diag(covariance))[names(estimate)]
  list(name = I(names(estimate)), estimate = I(unname(estimate)), std_error = I(unname(error)),
       p_value = I(unname(2 * pt(-abs(estimate / error), df))))
}

criteria <- function(log_likelihood, count, rows) {
  list(log_likelihood = log_likelihood, aic = 2 * count - 2 * log_likelihood,
       bic = log(rows) * count - 2 * log_likelihood)
}

new_design <- function(terms, levels, new) {
  terms <- delete.response(terms)
  model.matrix(terms, model.frame(terms, new, xlev = levels))
}

answer_glm <- function(spec, formula, d, new) {
  free_theta <- spec$family == "negative_binomial" && is.null(spec$theta)
  if (spec$family == "binomial") formula[[2]] <- quote(cbind(.y, .n - .y))
  if (isTRUE(spec$firth)) {
    fit <- glm(formula, family_of(spec), d, .w, method = brglm2::brglmFit, type = "AS_mean", epsilon = 1e-11, maxit = 2000)
    stopifnot(fit$converged)
    return(list(coefficients = table_of(coef(fit), vcov(fit)), summary = list(deviance = deviance(fit)),
                mean = predict(fit, new, type = "response") * new$.n))
  }
  fit <- if (free_theta) with_theta(formula, d) else converged_glm(formula, family_of(spec), d)
  scaled <- is_scaled(spec)
  df <- test_df(spec, d, if (scaled) fit$df.residual else Inf)
  dispersion <- if (scaled) summary(fit)$dispersion else 1
  covariance <- covariance_of(fit, spec, d, summary(fit, dispersion = dispersion)$cov.scaled)
  rows <- nobs(fit)
  y <- fit$y[fit$prior.weights > 0]; mu <- fitted(fit)[fit$prior.weights > 0]; w <- fit$prior.weights[fit$prior.weights > 0]
  log_likelihood <- switch(spec$family,
    gaussian = sum(dnorm(y, mu, sqrt(deviance(fit) / rows / w), log = TRUE)),
    exponential = sum(w * dexp(y, 1 / mu, log = TRUE)),
    tweedie = sum(mgcv::ldTweedie(y, mu, rho = log(deviance(fit) / rows / w), a = 1.01, b = 1.99,
                                  theta = rep(qlogis((or(spec$power, 1.5) - 1.01) / 0.98), rows))[, 1]),
    fit$rank + scaled - fit$aic / 2)
  kept <- !is.na(coef(fit))
  x <- new_design(terms(fit), fit$xlevels, new)[, kept, drop = FALSE]
  eta <- unname(predict(fit, new))
  reach <- qt(0.975, df) * sqrt(rowSums(x %*% covariance * x))
  if (is.null(spec$covariance)) reach <- qt(0.975, df) * predict(fit, new, se.fit = TRUE, dispersion = dispersion)$se.fit
  ends <- cbind(fit$family$linkinv(eta - reach), fit$family$linkinv(eta + reach)) * new$.n
  inside <- mapply(function(a, b) fit$family$valideta(c(a, b)) && fit$family$validmu(fit$family$linkinv(c(a, b))) &&
                     (a * b > 0 || fit$family$link != "inverse"), eta - reach, eta + reach)
  wald <- if (all(kept)) suppressMessages(try(car::Anova(fit, type = 2, test.statistic = "Wald", vcov. = covariance), TRUE))
  list(
    coefficients = table_of(coef(fit), covariance, df),
    summary = c(list(rows = rows, deviance = deviance(fit), null_deviance = fit$null.deviance,
                     df_residual = fit$df.residual, dispersion = dispersion),
                criteria(log_likelihood, fit$rank + scaled + free_theta, rows)),
    parameters = if (free_theta) list(theta = attr(fit, "theta")),
    wald = if (is.data.frame(wald)) I(na.omit(wald$Chisq[rownames(wald) != "(Intercept)"])),
    mean = fit$family$linkinv(eta) * new$.n,
    lower = if (all(inside)) apply(ends, 1, min), upper = if (all(inside)) apply(ends, 1, max))
}

answer_power <- function(spec, formula, d, new) {
  profile <- function(power) {
    mu <- fitted(converged_glm(formula, statmod::tweedie(var.power = power, link.power = 0), d))
    density <- function(log_phi) sum(mgcv::ldTweedie(d$.y, mu, power, exp(log_phi))[, 1])
    around <- log(mean((d$.y - mu)^2 / mu^power))
    optimize(density, around + c(-4, 3), maximum = TRUE, tol = 1e-9)$objective
  }
  list(parameters = list(power = optimize(profile, c(1.04, 1.95), maximum = TRUE, tol = 1e-7)$maximum))
}

answer_softmax <- function(spec, formula, d, new) {
  fit <- nnet::multinom(formula, d, .w, Hess = TRUE, trace = FALSE, maxit = 1e4, reltol = 1e-16, abstol = 0)
  estimate <- setNames(c(t(coef(fit))), rownames(vcov(fit)))
  names <- sub("^\\[(.*?)\\]:", "\\1/", names(estimate), perl = TRUE)
  list(coefficients = replace(table_of(estimate, solve(fit$Hessian)), "name", list(names)),
       summary = c(list(deviance = deviance(fit)), criteria(-deviance(fit) / 2, fit$edf, nrow(d))),
       mean = unname(predict(fit, new, "probs")))
}

answer_ordinal <- function(spec, formula, d, new) {
  d$.y <- factor(d$.y, if (is.character(spec$classes)) paste0("[", spec$classes, "]") else sort(unique(d$.y)))
  fit <- do.call(MASS::polr, list(formula, d, quote(.w), Hess = TRUE, method = sub("logit", "logistic", or(spec$link, "logit")),
                                  control = list(reltol = 1e-16, maxit = 1e4)))
  list(coefficients = table_of(coef(fit), vcov(fit)), parameters = list(thresholds = unname(fit$zeta)),
       summary = c(list(deviance = deviance(fit)), criteria(-deviance(fit) / 2, fit$edf, nrow(d))),
       mean = if (is.null(spec$offset)) unname(predict(fit, new, "probs")))
}

# The standard errors are those of Ferrari and Cribari-Neto's expected information.
answer_beta <- function(spec, formula, d, new) {
  family <- eval(bquote(mgcv::betar(link = .(or(spec$link, "logit")), eps = 1e-14)))
  fit <- mgcv::gam(formula, family, d, .w, method = "ML", control = list(epsilon = 1e-12, newton = list(conv.tol = 1e-11)))
  phi <- fit$family$getTheta(TRUE); mu <- fitted(fit); x <- model.matrix(fit) * fit$family$mu.eta(fit$linear.predictors)
  a <- trigamma(mu * phi); b <- trigamma((1 - mu) * phi)
  cross <- crossprod(x, d$.w * phi * (a * mu - b * (1 - mu)))
  information <- rbind(cbind(crossprod(x, d$.w * phi^2 * (a + b) * x), cross),
                       c(cross, sum(d$.w * (a * mu^2 + b * (1 - mu)^2 - trigamma(phi)))))
  log_likelihood <- sum(d$.w * dbeta(d$.y, mu * phi, (1 - mu) * phi, log = TRUE))
  list(coefficients = table_of(coef(fit), solve(information)), parameters = list(precision = phi),
       summary = criteria(log_likelihood, ncol(x) + 1, nrow(d)), mean = c(unname(predict(fit, new, "response"))))
}

# glmnet scales a Gaussian target, which changes its ridge; a family object leaves the target as it is.
answer_glmnet <- function(spec, formula, d, new) {
  design <- function(rows) model.matrix(delete.response(terms(formula)), rows)[, -1]
  penalty <- spec$penalty
  fit <- glmnet::glmnet(design(d), d$.y, if (spec$family == "softmax") "multinomial" else family_of(spec), d$.w,
                        offset = if (spec$family != "softmax") d$.o, alpha = or(penalty$l1_ratio, 0),
                        lambda = penalty$alpha * c(10, 3, 1), standardize = or(penalty$standardize, TRUE), thresh = 1e-20, maxit = 1e7)
  mean <- predict(fit, design(new), type = "response", newoffset = new$.o)
  list(mean = unname(if (spec$family == "softmax") mean[, , 3] else mean[, 3]))
}

answer <- function(case) {
  spec <- case$spec
  formula <- as.formula(gsub("\\]", ")", gsub("\\[", "c(", spec$formula)), environment())
  d <- prepared(case$data, spec)
  d$.y <- d[[as.character(formula[[2]])]]
  if (spec$family == "bernoulli") d$.y <- as.integer(factor(d$.y)) - 1
  # These families fit the rate, weighted by the exposure. New rows keep it in their offset, and so get amounts.
  if (is_scaled(spec)) d[c(".y", ".w", ".o")] <- list(d$.y / d$.e, d$.w * d$.e, d$.o - log(d$.e))
  formula[[2]] <- quote(.y)
  if (!is.null(c(spec$offset, spec$exposure))) formula[[3]] <- call("+", formula[[3]], quote(offset(.o)))
  with_incomplete <<- d[!d$.w %in% 0, ]
  d <- droplevels(na.omit(d))
  new <- prepared(case$new, spec)
  for (name in names(new)) if (is.factor(new[[name]])) new[[name]] <- factor(new[[name]], levels(d[[name]]))
  method <- switch(spec$family, softmax = answer_softmax, ordinal = answer_ordinal, beta = answer_beta, answer_glm)
  if (!is.null(spec$penalty)) method <- answer_glmnet
  if (identical(spec$power, "estimate")) method <- answer_power
  Filter(Negate(is.null), method(spec, formula, d, new))
}

glmnet::glmnet.control(epsnr = 1e-14, mxitnr = 500)
paths <- commandArgs(TRUE)
cases <- fromJSON(paths[1], simplifyDataFrame = FALSE)
answers <- lapply(cases, function(case) tryCatch(answer(case), error = function(e) list(error = conditionMessage(e))))
write_json(answers, paths[2], digits = I(12), auto_unbox = TRUE, na = "null")
