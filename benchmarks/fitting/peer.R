# Rscript peer.R FOLDER FAMILY ALPHA L1_RATIO: times glmnet, polr or glm.nb on the arrays in FOLDER.
suppressMessages({library(Matrix); library(glmnet); library(MASS)})
arguments <- commandArgs(TRUE)
folder <- arguments[1]; family <- arguments[2]; mix <- as.numeric(arguments[4])
get <- function(name) {
  path <- file.path(folder, name)
  if (file.exists(path)) readBin(path, "double", file.size(path) / 8)
}
put <- function(values, name) writeBin(as.double(values), file.path(folder, name))

y <- get("y"); weights <- get("weights"); offset <- get("offset")
X <- if (is.null(get("rows"))) matrix(get("X"), length(y), byrow = TRUE) else
  sparseMatrix(get("rows") + 1, get("columns") + 1, x = get("X"))
families <- list(gaussian = "gaussian", poisson = "poisson", bernoulli = "binomial", softmax = "multinomial",
                 gamma = Gamma("log"), tweedie = statmod::tweedie(1.5, 0))

fit <- if (family == "ordinal") {
  function() polr(factor(y) ~ X, Hess = TRUE)
} else if (family == "negative_binomial") {
  function() glm.nb(y ~ X)
} else if (arguments[3] == "cv") {
  doMC::registerDoMC(parallel::detectCores())
  function() cv.glmnet(X, y, offset = offset, family = families[[family]], nfolds = 5, nlambda = 30, parallel = TRUE)
} else {
  # For the Gaussian, glmnet scales y, and the ridge with it.
  lambda <- as.numeric(arguments[3]) * if (family == "gaussian") sqrt(mean((y - mean(y))^2)) else 1
  function() glmnet(X, y, family = families[[family]], weights = weights, offset = offset,
                    alpha = mix, lambda = lambda, standardize = FALSE)
}

seconds <- c()
while (length(seconds) < 5 && sum(seconds) < 2) {
  started <- Sys.time()
  model <- fit()
  seconds <- c(seconds, as.numeric(Sys.time() - started, units = "secs"))
}
put(min(seconds), "seconds")
if (family == "ordinal") {
  put(model$lp, "eta"); put(model$zeta, "shape")
} else if (family == "negative_binomial") {
  put(model$linear.predictors, "eta"); put(model$theta, "shape")
} else if (arguments[3] != "cv") {
  put(t(drop(predict(model, X, newoffset = 0))), "eta")
  if (family != "softmax") put(model$beta[, 1], "coefficients")
}
