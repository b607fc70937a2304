# Run the examples of R's help pages, and write each call of lm, glm, gam and lmer with its rows and R's answer.
#
#     Rscript extract.R OUTPUT.jsonl [PACKAGE...]
#
# The packages default to all that are installed. Nothing is chosen by hand: a call is left out only if it
# repeats an earlier one on the same rows, if R itself fails, does not fit or takes longer than SECONDS, or if its page
# would use the network.

SECONDS <- 15
FITTERS <- c(lm = "stats", glm = "stats", gam = "mgcv", lmer = "lme4")
# These only draw or print, and are most of an example's time.
SKIPPED <- "^(plot|vis[.]gam|gam[.]check|qq[.]gam|persp|contour|image|lines|points|print|summary|anova|xyplot|dotplot)$"
NETWORKED <- "(https?|ftp)://|download|getSymbols|get[.]hist[.]quote|make[A-Za-z]*[cC]luster|multisession|registerDo"

arguments <- commandArgs(TRUE)
output <- file(arguments[1], "w")
packages <- arguments[-1]
if (!length(packages)) packages <- rownames(installed.packages())
seen <- new.env()
text_of <- function(code) paste(trimws(deparse(code, width.cutoff = 500, backtick = TRUE)), collapse = " ")

calls_in <- function(code) {
  if (!is.call(code) && !is.expression(code)) return(character())
  own <- if (is.call(code) && is.name(code[[1]]) && as.character(code[[1]]) %in% names(FITTERS)) text_of(code)
  c(own, unlist(lapply(Filter(is.call, as.list(code)), calls_in)))
}

column_of <- function(values) {
  if (is.factor(values)) return(list(levels = I(levels(values)), codes = I(as.integer(values) - 1L)))
  if (inherits(values, "Date")) values <- format(values)
  list(values = I(as.vector(unclass(values))))
}

# The variables that are one value for each row. Any other is in the workspace, and no column of a table.
table_of <- function(call, formula, frame) {
  data <- eval(call$data, frame)
  if (is.matrix(data) || (is.object(data) && !is.data.frame(data))) data <- as.data.frame(data)
  value_of <- function(code) tryCatch(eval(code, data, environment(formula)), error = function(error) NULL)
  names <- unique(c(if ("." %in% all.vars(formula)) names(data), all.vars(formula),
                    unlist(lapply(as.list(call)[c("weights", "subset", "offset")], all.vars))))
  values <- lapply(setNames(nm = setdiff(names, ".")), function(name) value_of(as.name(name)))
  rows <- NROW(value_of(formula[[2]]))
  is_column <- vapply(values, function(own) is.atomic(own) && length(own) == rows && NCOL(own) == 1, NA)
  others <- setdiff(names(values)[!is_column], c("pi", "T", "F"))
  list(columns = lapply(values[is_column], column_of), others = I(others))
}

answer_of <- function(fitter, fit) {
  found <- list(rows = nobs(fit), fitted = I(unname(na.omit(as.vector(fitted(fit))))))
  if (fitter == "gam" && startsWith(fit$family$family[1], "Ordered")) {
    found$fitted <- I(as.vector(predict(fit, type = "response")))
  }
  if (fitter == "lmer") {
    deviations <- unlist(lapply(lme4::VarCorr(fit), attr, "stddev"))
    return(c(found, list(std_devs = I(unname(deviations)), sigma = sigma(fit))))
  }
  if (fitter == "gam") {
    errors <- tryCatch(predict(fit, type = "response", se.fit = TRUE)$se.fit, error = function(error) NULL)
    return(c(found, list(edf = sum(fit$edf), fitted_errors = I(as.numeric(na.omit(as.vector(errors)))))))
  }
  found <- c(found, list(deviance = I(deviance(fit)), df_residual = df.residual(fit)))
  if (!all(unlist(fit$contrasts) == "contr.treatment") || is.matrix(coef(fit))) return(found)
  c(found, list(estimates = I(unname(coef(fit))), std_errors = I(unname(sqrt(diag(vcov(fit)))))))
}

record <- function(fitter, written, call, fit, frame, page) {
  formula <- if (fitter == "gam" && is.list(fit$formula)) fit$formula[[1]] else as.formula(eval(call$formula, frame), frame)
  if (is.null(environment(formula))) environment(formula) <- frame
  rest <- as.list(call)[setdiff(names(call), c("", "formula", "data", "family"))]
  family <- if (fitter == "lm") gaussian() else family(fit)
  entry <- c(
    list(fitter = fitter, formula = text_of(eval(call$formula, frame)), family = family$family, link = I(c(family$link, "")),
         variance = family$varfun,
         family_call = text_of(call$family), arguments = lapply(rest, text_of)),
    table_of(call, formula, frame)
  )
  json <- function(value) jsonlite::toJSON(value, auto_unbox = TRUE, digits = I(17), na = "null", null = "null")
  key <- paste(entry$formula, entry$family_call, json(entry$arguments), nobs(fit), signif(sum(fitted(fit), na.rm = TRUE), 8))
  if (!is.null(seen[[key]])) return()
  seen[[key]] <- TRUE
  writeLines(json(c(list(page = page, call = written), entry, list(answer = answer_of(fitter, fit)))), output)
  flush(output)
}

# Stands in for a fitter while a page runs. Each call that is written on the page is recorded once.
recorder <- function(fitter, page, waiting) {
  force(fitter)
  function(...) {
    frame <- parent.frame()
    written <- text_of(sys.call())
    real <- getExportedValue(FITTERS[[fitter]], fitter)
    call <- match.call(real, sys.call(), envir = frame)
    call[[1]] <- call("::", as.name(FITTERS[[fitter]]), as.name(fitter))
    run <- call
    # REML is the one way in which smooths are chosen here, so it is what R is asked for.
    if (fitter == "gam") run$method <- "REML"
    # Rows that are drawn at random within the call must be the same ones when they are written.
    if (is.call(call$data)) call$data <- run$data <- eval(call$data, frame)
    fit <- eval(run, frame)
    if (written %in% waiting$calls && inherits(fit, c("lm", "merMod"))) {
      waiting$calls <- setdiff(waiting$calls, written)
      try(record(fitter, written, call, fit, frame, page))
    }
    fit
  }
}

run_page <- function(package, name, page) {
  file <- tempfile()
  tools::Rd2ex(page, file, commentDonttest = TRUE)
  code <- if (file.exists(file)) tryCatch(parse(file), error = function(error) NULL)
  waiting <- list2env(list(calls = calls_in(code)))
  if (!length(waiting$calls) || grepl(NETWORKED, text_of(code))) return()
  attached <- search()
  on.exit(for (own in setdiff(search(), attached)) try(detach(own, character.only = TRUE, force = TRUE), silent = TRUE))
  if (!suppressMessages(require(package, character.only = TRUE))) return()
  rm(list = ls(globalenv()), envir = globalenv())
  for (fitter in names(FITTERS)) assign(fitter, recorder(fitter, paste0(package, "::", name), waiting), globalenv())
  options(contrasts = c("contr.treatment", "contr.poly"), na.action = "na.omit")
  set.seed(1)
  for (step in code[seq_len(max(which(lengths(lapply(code, calls_in)) > 0)))]) {
    if (is.call(step) && grepl(SKIPPED, text_of(step[[1]])) && !length(calls_in(step))) next
    setTimeLimit(cpu = SECONDS, transient = TRUE)
    try(capture.output(suppressWarnings(suppressMessages(eval(step, globalenv())))), silent = TRUE)
    setTimeLimit()
  }
}

# The examples run in the global environment, so this script's own names move out of it.
local({
  script <- new.env(parent = globalenv())
  for (own in ls(globalenv())) {
    value <- get(own)
    if (is.function(value)) environment(value) <- script
    assign(own, value, script)
  }
  pdf(NULL)
  for (package in setdiff(packages, "tcltk")) {
    pages <- tools::Rd_db(package)
    for (name in names(pages)) script$run_page(package, sub("[.]Rd$", "", name), pages[[name]])
  }
})
