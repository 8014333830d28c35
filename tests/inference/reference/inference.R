# Writes inference.json. Run from this folder: Rscript inference.R
library(lme4)

errors <- function(fit) unname(coef(summary(fit))[, "Std. Error"])
both <- function(formula, data) {
  list(ml = errors(lmer(formula, data, REML = FALSE)), reml = errors(lmer(formula, data)))
}

sleep <- lmer(Reaction ~ Days + (Days | Subject), sleepstudy, REML = FALSE)
pastes <- lmer(strength ~ 1 + (1 | batch / cask), Pastes, REML = FALSE)
cbpp$period <- as.numeric(cbpp$period)
herds <- glmer(cbind(incidence, size - incidence) ~ period + (1 | herd), cbpp, binomial)
line <- lm(Reaction ~ Days, sleepstudy)
days <- data.frame(Days = c(0, 4.5, 12))
growth <- nls(circumference ~ A / (1 + exp((m - age) / s)), Orange, list(A = 190, m = 720, s = 350))
row <- seq_len(180) - 1
uneven <- sleepstudy[row %% 7 > 0 & sleepstudy$Days < 4 + row %/% 10, ]
tests <- function(fit) unname(coef(summary(fit))[, 1:4])
schools <- lmerTest::lmer(attain ~ verbal + (1 | primary) + (1 | second), mlmRev::ScotsSec)
pupils <- data.frame(verbal = 5, primary = c(1, 1, 999, 999), second = c(2, 99, 2, 99))

jsonlite::write_json(
  list(
    slopes = both(Reaction ~ Days + (Days | Subject), sleepstudy),
    intercepts = both(Reaction ~ Days + (1 | Subject), sleepstudy),
    pastes = c(both(strength ~ 1 + (1 | batch / cask), Pastes), list(batch = ranef(pastes)$batch[[1]])),
    sleep = list(
      ranef = unname(as.matrix(ranef(sleep)$Subject)),
      sdcor = as.data.frame(VarCorr(sleep))$sdcor,
      criteria = c(logLik(sleep), AIC(sleep), BIC(sleep)),
      hat = unname(hatvalues(update(sleep, REML = TRUE))[1:10])
    ),
    cbpp = list(
      pearson = unname(residuals(herds, "pearson")[1:8]),
      deviance = unname(residuals(herds, "deviance")[1:8])
    ),
    line = list(
      table = unname(coef(summary(line))),
      confidence = unname(predict(line, days, interval = "confidence")),
      prediction = unname(predict(line, days, interval = "prediction", level = 0.9)),
      cook = unname(cooks.distance(line)[1:5])
    ),
    growth = errors(growth),
    uneven = tests(lmerTest::lmer(Reaction ~ Days + (Days | Subject), uneven)),
    schools = list(
      fixed = tests(schools),
      second = ranef(schools)$second[[1]],
      primary = coef(schools)$primary[1:8, 1],
      new = unname(predict(schools, pupils, allow.new.levels = TRUE))
    )
  ),
  "inference.json",
  digits = I(8)
)
