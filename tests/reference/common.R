# What the scripts beside this one share: tables, and the form in which a fit is stored.
here <- function(...) file.path("tests", "reference", ...)

read <- function(name) {
  bundled <- file.path("data", paste0(name, ".csv"))
  read.csv(if (file.exists(bundled)) bundled else here("tables", paste0(name, ".csv.gz")))
}

keep <- function(name, table) write.csv(table, gzfile(here("tables", paste0(name, ".csv.gz"))), row.names = FALSE, quote = FALSE)

# Groups `g` of the given sizes, `h` nested in them and `c` across them. `x`, `z` and `f` change within groups, and `k`
# and `arm` do not. `eta` has random intercepts at all three levels and slopes at two, all scaled by `spread`.
design <- function(sizes, inner = 3, across = 6, spread = 1) {
  g <- rep(seq_along(sizes), sizes)
  n <- length(g)
  h <- (g - 1) * inner + sample(inner, n, TRUE)
  c <- sample(across, n, TRUE)
  f <- sample(rep_len(1:3, n))
  effect <- function(codes, sd) rnorm(max(codes), 0, sd * spread)[codes]
  x <- round(rnorm(n), 2)
  z <- round(runif(n, -1, 2), 2)
  k <- round(rnorm(length(sizes)), 2)[g]
  eta <- 0.5 + effect(g, 1) + effect(h, 0.7) + effect(c, 0.7) + (0.5 + effect(g, 0.5) + effect(c, 0.3)) * x +
    (effect(g, 0.4) + effect(h, 0.4) - 0.3) * z + (0.4 + effect(g, 0.7)) * (f == 2) + effect(g, 0.7) * (f == 3) + 0.3 * k
  data.frame(
    g = sprintf("g%03d", g), h = sprintf("h%03d", h), c = sprintf("c%03d", c), f = letters[f], arm = c("p", "q")[g %% 2 + 1],
    x, z, k, year = 2000 + 5 * z, w = round(runif(n, 0.3, 3), 1), o = round(runif(n), 2), eta = round(eta, 3)
  )
}

# The covariance of each random term, with the names of its level and its columns.
components <- function(blocks, levels = names(blocks)) {
  unname(Map(function(block, level) {
    list(level = level, columns = I(colnames(block)), cov = matrix(block, nrow(block)))
  }, blocks, levels))
}

# The best of several optimisers, since each of them misses at times.
best <- function(fit_with, optimisers = c("bobyqa", "nloptwrap", "Nelder_Mead")) {
  fits <- lapply(optimisers, function(name) try(suppressMessages(suppressWarnings(fit_with(name))), silent = TRUE))
  fits <- Filter(function(fit) !inherits(fit, "try-error"), fits)
  fits[[which.max(sapply(fits, logLik))]]
}

from_lme4 <- function(fit) {
  list(
    llf = as.numeric(logLik(fit)), parameters = attr(logLik(fit), "df"), terms = I(names(fixef(fit))),
    fixed = I(unname(fixef(fit))), se = I(unname(sqrt(diag(as.matrix(vcov(fit)))))), sigma = sigma(fit),
    components = components(VarCorr(fit), names(fit@cnms)), singular = isSingular(fit, 1e-3)
  )
}

# The errors take the variances as known, which those that glmmTMB prints do not.
from_tmb <- function(fit) {
  beta <- seq_along(fixef(fit)$cond)
  known <- solve(solve(fit$sdr$cov.fixed)[beta, beta])
  stopifnot(fit$fit$convergence == 0)
  list(
    llf = as.numeric(logLik(fit)), parameters = attr(logLik(fit), "df"), terms = I(names(fixef(fit)$cond)),
    fixed = I(unname(fixef(fit)$cond)), se = I(unname(sqrt(diag(known)))),
    components = components(VarCorr(fit)$cond, names(fit$modelInfo$reTrms$cond$cnms))
  )
}

store <- function(name, models, packages) {
  versions <- c(list(R = as.character(getRversion())), sapply(packages, function(p) packageDescription(p)$Version, simplify = FALSE))
  json <- function(x) jsonlite::toJSON(x, auto_unbox = TRUE, digits = I(9), null = "null")
  lines <- paste0('"', names(models), '": ', sapply(models, json), collapse = ",\n")
  writeLines(c(paste0('{"versions": ', json(versions), ', "models": {'), lines, "}}"), here(paste0(name, ".json")))
}
