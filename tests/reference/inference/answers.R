# Freezes R's answers to the questions that follow a fit: Rscript answers.R answers.json
# The data sets are those of R's packages datasets, MASS and sandwich, whose help pages credit their collectors.
suppressMessages({
  library(MASS); library(car); library(sandwich); library(splines); library(marginaleffects)
})
invisible(Sys.setlocale("LC_COLLATE", "C"))
tight <- glm.control(epsilon = 1e-13, maxit = 100)
data(PetersenCL)
cars <- transform(mtcars, cyl = paste0("c", cyl), carb = as.numeric(carb), twice = 2 * wt + 1)
cars$engine <- paste0(cars$cyl, "-", cars$am)
teeth <- transform(ToothGrowth[-c(1:3, 35, 52:55), ], dose = paste0("d", dose))
panel <- transform(subset(PetersenCL, firm <= 25 & year <= 8), up = as.numeric(y > 0), period = paste0("p", year),
                   trade = firm %% 6)
sorted <- function(d) data.frame(lapply(d, function(x) if (is.factor(x)) as.character(x) else x))
tables <- lapply(list(cars = cars, teeth = teeth, panel = panel, breaks = warpbreaks[-(1:4), ], quine = quine,
                      insurance = Insurance, housing = housing, births = birthwt, menarche = menarche), sorted)
for (name in names(tables)) assign(name, tables[[name]])
grades <- c("Low", "Medium", "High")
case <- function(table, spec, ...) list(table = table, spec = spec, ...)
ask <- function(family, formula, ...) list(family = family, formula = formula, ...)

cars_logit <- glm(am ~ hp + wt, binomial, cars, control = tight)
cars_gamma <- glm(mpg ~ wt * hp + cyl, Gamma("log"), cars, weights = carb, control = tight)
teeth_lm <- lm(len ~ supp * dose, teeth)
claims <- glm(Claims ~ Group + Age + offset(log(Holders)), poisson, insurance, control = tight)
absence <- glm.nb(Days ~ Sex * Eth + Age, quine, control = tight)
periods <- glm(cbind(Menarche, Total - Menarche) ~ Age, binomial("probit"), menarche, control = tight)
satisfaction <- polr(ordered(Sat, grades) ~ Infl + Cont, housing, Freq, Hess = TRUE, control = list(reltol = 1e-14))
choices <- nnet::multinom(Sat ~ Infl * Cont, housing, Freq, trace = FALSE, reltol = 1e-15, maxit = 1000)
specs <- list(
  cars_logit = ask("bernoulli", "am ~ hp + wt"),
  cars_gamma = ask("gamma", "mpg ~ wt * hp + cyl", weights = "carb"),
  teeth_lm = ask("gaussian", "len ~ supp * dose"),
  claims = ask("poisson", "Claims ~ Group + Age", exposure = "Holders"),
  absence = ask("negative_binomial", "Days ~ Sex * Eth + Age"),
  periods = ask("binomial", "Menarche ~ Age", trials = "Total", link = "probit"),
  satisfaction = ask("ordinal", "Sat ~ Infl + Cont", weights = "Freq", classes = grades),
  choices = ask("softmax", "Sat ~ Infl * Cont", weights = "Freq"))

# R interpolates a profile, so it gets a finer grid than its default.
profiled <- function(fit) unname(suppressMessages(confint(profile(fit, del = 0.05, maxsteps = 100))))
tests <- function(table) {
  table <- table[!rownames(table) %in% c("<none>", "Residuals"), ]
  list(df = I(table$Df), p_value = I(table[[ncol(table)]]))
}
at_fixed_theta <- glm(formula(absence), negative.binomial(absence$theta), quine, control = tight)
unscaled <- function(fit) {
  without <- function(terms) deviance(update(fit, as.formula(paste(". ~ .", paste("-", terms, collapse = "")))))
  main <- function(term) without(c(term, "Sex:Eth")) - without("Sex:Eth")
  statistics <- c(main("Sex"), main("Eth"), without("Age") - deviance(fit), without("Sex:Eth") - deviance(fit))
  list(df = c(1, 1, 3, 1), p_value = pchisq(statistics, c(1, 1, 3, 1), lower.tail = FALSE))
}
spread <- glm(mpg ~ wt + hp, Gamma, cars, control = tight)
nested <- glm(carb ~ cyl + engine + wt + twice, poisson, cars, control = glm.control(1e-10))
firth <- logistf::logistf(vs ~ mpg + hp, cars, plcontrol = logistf::logistpl.control(maxit = 1000, xconv = 1e-9),
                          control = logistf::logistf.control(maxit = 1000, xconv = 1e-10, gconv = 1e-10))
likelihood <- list(
  case("cars", specs$cars_logit, terms = tests(drop1(cars_logit, test = "LRT")), bounds = profiled(cars_logit)),
  case("cars", specs$cars_gamma, terms = tests(Anova(cars_gamma)), bounds = profiled(cars_gamma)),
  case("cars", ask("gamma", "mpg ~ wt + hp", link = "inverse"), terms = tests(drop1(spread, test = "LRT")),
       bounds = profiled(spread)),
  case("teeth", specs$teeth_lm, terms = tests(Anova(teeth_lm)), bounds = unname(confint(teeth_lm))),
  case("insurance", specs$claims, terms = tests(drop1(claims, test = "LRT")), bounds = profiled(claims)),
  case("quine", specs$absence, terms = unscaled(at_fixed_theta), bounds = profiled(absence)),
  case("menarche", specs$periods, terms = tests(drop1(periods, test = "LRT")), bounds = profiled(periods)),
  case("housing", specs$satisfaction, terms = tests(drop1(satisfaction, test = "Chisq")),
       bounds = profiled(satisfaction)),
  case("housing", specs$choices, terms = tests(Anova(choices))),
  case("cars", ask("poisson", "carb ~ cyl + engine + wt + twice"), terms = tests(drop1(nested, test = "LRT"))),
  case("cars", ask("bernoulli", "vs ~ mpg + hp", firth = TRUE), terms = list(df = c(1, 1), p_value = firth$prob[-1]),
       bounds = unname(cbind(firth$ci.lower, firth$ci.upper))))

looms <- glm(breaks ~ wool * tension, poisson, breaks, control = tight)
three <- lm(mpg ~ wt * hp * am, cars)
overlap <- lm(mpg ~ cyl + engine + hp, cars)
wald <- list(
  case("teeth", specs$teeth_lm, terms = tests(Anova(teeth_lm))),
  case("teeth", c(specs$teeth_lm, covariance = "HC3"), terms = tests(Anova(teeth_lm, white.adjust = "hc3"))),
  case("breaks", ask("poisson", "breaks ~ wool * tension"), terms = tests(Anova(looms, test.statistic = "Wald"))),
  case("cars", ask("gaussian", "mpg ~ wt * hp * am"), terms = tests(Anova(three))),
  case("cars", ask("gaussian", "mpg ~ cyl + engine + hp"), terms = tests(drop1(overlap, test = "F"))))

with_covariance <- function(table, spec, covariance, matrix)
  case(table, c(spec, list(covariance = covariance)), matrix = unname(matrix))
two_ways <- function(fit, columns, ...) vcovCL(fit, panel[columns], type = "HC0", ...)
slope <- lm(y ~ x, panel)
rises <- glm(up ~ x, binomial, panel, control = tight)
by_period <- lm(y ~ x + period, panel)
covariance <- list(
  with_covariance("cars", specs$cars_gamma, "model", vcov(cars_gamma)),
  with_covariance("cars", specs$cars_gamma, "HC1", vcovHC(cars_gamma, "HC1")),
  with_covariance("cars", specs$cars_gamma, "HC3", vcovHC(cars_gamma, "HC3")),
  with_covariance("insurance", specs$claims, "HC0", vcovHC(claims, "HC0")),
  with_covariance("quine", specs$absence, "HC3", vcovHC(absence, "HC3")),
  with_covariance("menarche", specs$periods, "HC3", vcovHC(periods, "HC3")),
  with_covariance("panel", ask("gaussian", "y ~ x"), list(cluster = c("firm", "year")),
                  two_ways(slope, c("firm", "year"))),
  with_covariance("panel", ask("bernoulli", "up ~ x"), list(cluster = c("trade", "year")),
                  two_ways(rises, c("trade", "year"), fix = TRUE)),
  with_covariance("panel", ask("gaussian", "y ~ x + period"), list(cluster = c("firm", "year")),
                  two_ways(by_period, c("firm", "year"), fix = TRUE)))

diagnosed <- function(table, name, ...) {
  fit <- get(name)
  case(table, c(specs[[name]], list(...)), columns = lapply(list(
    deviance = residuals(fit, "deviance"), pearson = residuals(fit, "pearson"), leverage = hatvalues(fit),
    cooks_distance = cooks.distance(fit)), unname))
}
residuals <- list(diagnosed("cars", "cars_logit"), diagnosed("cars", "cars_gamma"),
                  diagnosed("teeth", "teeth_lm", covariance = "HC1"), diagnosed("insurance", "claims"),
                  diagnosed("quine", "absence"), diagnosed("menarche", "periods"))

# Richardson's extrapolation, because the default differences leave the errors about four digits.
margins_of <- function(table, spec, fit, by = NULL, ...) {
  found <- as.data.frame(avg_slopes(fit, newdata = get(table), by = if (is.null(by)) TRUE else by,
                                    numderiv = "richardson", ...))
  kept <- intersect(c("term", "contrast", "group", by, "estimate", "std.error"), names(found))
  case(table, spec, by = I(as.character(by)), margins = sorted(found[kept]))
}
# The knots are given, because with `df` marginaleffects' slope is not that of the model's own predictions.
curved <- "low ~ ns(age, knots = c(20, 25), Boundary.knots = c(14, 45)) + log(lwt) * smoke + I(ftv^2)"
weight <- glm(as.formula(curved), binomial, births, control = tight)
margins <- list(
  margins_of("cars", specs$cars_logit, cars_logit),
  margins_of("cars", specs$cars_gamma, cars_gamma, "cyl", variables = c("wt", "hp"), wts = "carb"),
  margins_of("teeth", specs$teeth_lm, teeth_lm),
  margins_of("teeth", c(specs$teeth_lm, covariance = "HC3"), teeth_lm, "dose", variables = "supp", vcov = "HC3"),
  margins_of("insurance", specs$claims, claims, variables = c("Group", "Age")),
  margins_of("births", ask("bernoulli", curved), weight),
  margins_of("housing", specs$satisfaction, satisfaction, wts = "Freq"),
  margins_of("housing", specs$choices, choices, wts = "Freq"))

few <- lm(mpg ~ wt + hp, cars[1:12, ])
others <- list(
  theta_std_error = absence$SE.theta, r_squared = summary(teeth_lm)$r.squared,
  adjusted_r_squared = summary(teeth_lm)$adj.r.squared,
  deviance_explained = 1 - deviance(claims) / claims$null.deviance,
  prediction_interval = unname(predict(few, cars, interval = "prediction", level = 0.9)[, -1]))

answers <- list(tables = lapply(tables, as.list), specs = specs, likelihood = likelihood, wald = wald,
                covariance = covariance, residuals = residuals, margins = margins, others = others)
jsonlite::write_json(answers, commandArgs(TRUE)[1], auto_unbox = TRUE, digits = I(12), na = "null")
