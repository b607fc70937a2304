# Run the examples of R's help pages, and write each call of lm, glm, gam and lmer with its rows and R's answer.
#
#     Rscript extract.R OUTPUT.jsonl [PACKAGE...]
#
# The packages default to all that are installed. Nothing is chosen by hand: a call is left out only if it
# repeats an earlier one on the same rows, if R itself fails, does not fit or takes longer than SECONDS, or if its page
# would use the network.

SECONDS <- 15
FITTERS <- c(lm = "stats", glm = "stats", gam = "mgcv", lmer = "lme4")
SMOOTHS <- c("s", "te", "ti", "t2")
# Any other function is the example's own, or a foreign package's.
NATIVE <- unlist(lapply(c("base", "stats", "splines", "mgcv", "lme4"), getNamespaceExports))
# A constant with more values than this is data, and nobody would write it out.
SHORT <- 20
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

name_of <- function(code) if (is.call(code)) gsub(".*::|`", "", text_of(code[[1]])) else ""
is_column <- function(value, rows) is.atomic(value) && length(value) == rows && NCOL(value) == 1
is_constant <- function(value) {
  is_plain <- function(own) is.atomic(own) && is.vector(own)
  (is_plain(value) || (is.vector(value, "list") && all(vapply(value, is_plain, NA)))) && length(unlist(value)) <= SHORT
}
spelt <- function(value) str2lang(deparse1(if (is.list(value)) value else unname(value), control = "niceNames"))

# The formula and the arguments as "Coming from R" has a user write them, with the columns that they read. A short
# constant becomes its value, `d$x` a column's name, and a matrix that is a target or a term one column for each.
stated <- function(call, formula, written, frame) {
  data <- eval(call$data, frame)
  if (is.matrix(data) || (is.object(data) && !is.data.frame(data))) data <- as.data.frame(data)
  value_of <- function(code) tryCatch(eval(code, data, environment(formula)), error = function(error) NULL)
  target <- value_of(formula[[2]])
  columns <- list()
  others <- foreign <- rewritten <- character()
  as_column <- function(name, value) {
    columns[[name]] <<- column_of(value)
    as.name(name)
  }
  noted <- function(kind, code) {
    rewritten <<- union(rewritten, kind)
    code
  }
  # `place` is "target", "term", "calculation", or "option" for what is no variable of the model, such as `k`.
  variable <- function(code, place) {
    name <- if (is.name(code)) as.character(code) else text_of(code)
    value <- value_of(code)
    if (place != "option" && is_column(value, NROW(target))) {
      return(noted(if (is.call(code)) "column", as_column(name, value)))
    }
    if (name %in% c("", ".", "pi", "T", "F")) return(code)
    if (is_constant(value)) return(noted("constant", spelt(value)))
    if (place %in% c("target", "term") && is.matrix(value) && nrow(value) == NROW(target)) {
      parts <- lapply(seq_len(ncol(value)), function(at) as_column(paste0(name, ".", at), value[, at]))
      if (place == "target") return(noted("matrix", as.call(c(quote(cbind), parts))))
      return(noted("matrix", str2lang(paste0("(", paste(vapply(parts, text_of, ""), collapse = " + "), ")"))))
    }
    if (place != "option") others <<- union(others, name)
    code
  }
  walk <- function(code, place) {
    name <- name_of(code)
    if (is.name(code) || name %in% c("$", "[", "[[")) return(variable(code, place))
    if (!is.call(code)) return(code)
    if (!name %in% NATIVE && exists(name, environment(formula), mode = "function")) foreign <<- union(foreign, name)
    keywords <- if (is.null(names(code))) character(length(code)) else names(code)
    for (at in seq_along(code)[-1]) {
      inner <- if (name == "~") c("target", "term")[at - 1 + (length(code) == 2)]
               else if (place == "option" || (name %in% SMOOTHS && !keywords[at] %in% c("", "by"))) "option"
               else if (place == "term" && name %in% c("+", "-", "*", ":", "/", "^", "(")) "term"
               else "calculation"
      if (nzchar(text_of(code[[at]]))) code[at] <- list(walk(code[[at]], inner))
    }
    code
  }
  if ("." %in% all.vars(formula)) for (name in names(data)) variable(as.name(name), "calculation")
  text <- text_of(if (is.call(written)) walk(as.call(as.list(written)), "term") else written)
  rest <- as.list(call)[setdiff(names(call), c("", "formula", "data", "family"))]
  for (name in intersect(names(rest), c("weights", "subset", "offset"))) rest[name] <- list(walk(rest[[name]], "calculation"))
  if (!is.null(rest$gamma)) rest$gamma <- walk(rest$gamma, "option")
  if (is.list(knots <- eval(rest$knots, frame)) && all(vapply(knots, is_constant, NA))) {
    rest$knots <- noted(if (length(all.vars(rest$knots))) "constant", spelt(lapply(knots, as.numeric)))
  }
  list(formula = text, arguments = lapply(rest, text_of), targets = NCOL(target), columns = columns, others = I(others),
       foreign = I(foreign), rewritten = I(rewritten))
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
  given <- eval(call$formula, frame)
  rest <- lapply(as.list(call)[setdiff(names(call), c("", "formula", "data", "family"))], text_of)
  json <- function(value) jsonlite::toJSON(value, auto_unbox = TRUE, digits = I(17), na = "null", null = "null")
  key <- paste(text_of(given), text_of(call$family), json(rest), nobs(fit), signif(sum(fitted(fit), na.rm = TRUE), 8))
  if (!is.null(seen[[key]])) return()
  seen[[key]] <- TRUE
  # A function that makes a formula may make another one outside the call, as fixest's xpd() does.
  if (!name_of(call$formula) %in% c("", "~") && fitter %in% c("lm", "glm")) given <- formula <- formula(fit)
  if (is.character(given)) given <- formula
  family <- if (fitter == "lm") gaussian() else family(fit)
  entry <- c(
    list(fitter = fitter, family = family$family, link = I(c(family$link, "")), variance = family$varfun,
         family_call = text_of(call$family)),
    stated(call, formula, given, frame)
  )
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
