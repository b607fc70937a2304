# The peers in R, and the loop that serves r.py. Each peer takes the arrays and the options that it was sent.
# It returns the fit to time, and a function that reads named arrays off the fitted model.

design <- function(data, prefix = "") {
  part <- function(name) data[[paste0(prefix, name)]]
  shape <- part("shape")
  if (is.null(part("rows"))) return(matrix(part("values"), shape[1], byrow = TRUE))
  Matrix::sparseMatrix(part("rows") + 1, part("columns") + 1, x = part("values"), dims = shape)
}

glmnet_family <- function(name) {
  switch(name, bernoulli = "binomial", softmax = "multinomial", gamma = Gamma("log"),
         tweedie = statmod::tweedie(1.5, 0), name)
}

glmnet_peer <- function(data, family, alpha, l1_ratio, tightening) {
  X <- design(data)
  y <- data$y
  # For the Gaussian, glmnet scales y, and the ridge with it.
  lambda <- alpha * if (family == "gaussian") sqrt(mean((y - mean(y))^2)) else 1
  list(
    fit = function() glmnet::glmnet(X, y, family = glmnet_family(family), weights = data$weights, offset = data$offset,
                                    alpha = l1_ratio, lambda = lambda, standardize = FALSE, thresh = 1e-7 * tightening),
    read = function(model) list(eta = t(drop(predict(model, X, newoffset = 0))),
                                coefficients = if (family != "softmax") model$beta[, 1])
  )
}

cv_glmnet_peer <- function(data, family, l1_ratio, tightening, ...) {
  doMC::registerDoMC(parallel::detectCores())
  set.seed(0)
  X <- design(data)
  list(
    fit = function() glmnet::cv.glmnet(X, data$y, family = glmnet_family(family), offset = data$offset, alpha = l1_ratio,
                                       nfolds = 5, nlambda = 30, thresh = 1e-7 * tightening, parallel = TRUE),
    read = function(model) list(eta = predict(model, design(data, "held_out_"), s = "lambda.min", newoffset = 0))
  )
}

polr_peer <- function(data, tightening, ...) {
  X <- design(data)
  y <- factor(data$y)
  list(fit = function() MASS::polr(y ~ X, Hess = TRUE, control = list(reltol = 1e-8 * tightening)),
       read = function(model) list(eta = model$lp, shape = model$zeta))
}

glm_nb_peer <- function(data, tightening, ...) {
  X <- design(data)
  y <- data$y
  list(fit = function() MASS::glm.nb(y ~ X, control = glm.control(epsilon = 1e-8 * tightening)),
       read = function(model) list(eta = model$linear.predictors, shape = model$theta))
}

frame <- function(data, factors) {
  table <- as.data.frame(data)
  table[factors] <- lapply(table[factors], function(codes) factor(as.integer(codes)))
  table
}

bam_peer <- function(data, formula, family, factors, threads, tightening) {
  table <- frame(data, factors)
  learn <- table[table$held_out == 0, ]
  control <- mgcv::gam.control(epsilon = 1e-7 * tightening)
  list(
    fit = function() mgcv::bam(as.formula(formula), family, learn, discrete = TRUE, nthreads = threads, control = control),
    read = function(model) list(mean = predict(model, table[table$held_out == 1, ], type = "response", discrete = FALSE))
  )
}

# The derivatives serve only lme4's own check of convergence, so they are left out.
lme4_peer <- function(data, formula, family, factors, groups, tightening) {
  table <- frame(data, factors)
  model <- as.formula(formula)
  control <- list(optimizer = "nloptwrap", calc.derivs = FALSE,
                  optCtrl = list(xtol_abs = 1e-8 * tightening, ftol_abs = 1e-8 * tightening))
  list(
    fit = if (family == "gaussian") {
      function() lme4::lmer(model, table, control = do.call(lme4::lmerControl, control))
    } else {
      function() lme4::glmer(model, table, family, nAGQ = 0, control = do.call(lme4::glmerControl, control))
    },
    read = function(model) list(answer = sqrt(unlist(lme4::VarCorr(model)[groups])))
  )
}

fixest_peer <- function(data, formula, family, factors, cluster, tightening) {
  fixest::setFixest_nthreads(parallel::detectCores())
  table <- as.data.frame(data)
  table[factors] <- lapply(table[factors], as.integer)
  model <- as.formula(formula)
  estimate <- if (family == "gaussian") fixest::feols else fixest::fepois
  # Our clustered errors are scaled by G / (G - 1) alone.
  scaling <- fixest::ssc(K.adj = FALSE)
  list(
    fit = function() estimate(model, table, cluster = cluster, ssc = scaling, fixef.tol = 1e-6 * tightening, notes = FALSE),
    read = function(model) list(answer = c(coef(model), fixest::se(model)))
  )
}

read_arrays <- function(folder) {
  read <- function(name) readBin(file.path(folder, name), "double", file.size(file.path(folder, name)) / 8)
  sapply(list.files(folder), read, simplify = FALSE)
}

write_arrays <- function(arrays, folder) {
  for (name in names(arrays)) writeBin(as.double(arrays[[name]]), file.path(folder, name))
}

requests <- file("stdin", "r")
while (length(line <- readLines(requests, 1))) {
  request <- jsonlite::fromJSON(line)
  tryCatch(
    switch(request$action,
      prepare = peer <- do.call(paste0(request$peer, "_peer"), c(list(read_arrays(request$folder)), request$options)),
      fit = model <- peer$fit(),
      read = write_arrays(peer$read(model), request$folder)
    ),
    error = function(error) {
      message(conditionMessage(error))
      quit(status = 1)
    }
  )
  cat("done\n")
  flush(stdout())
}
