# Run in this folder to write designs.json: R's model matrices, and lme4's random terms.
library(lme4)
set.seed(1)
n <- 72
table <- data.frame(
  y = round(rnorm(n), 2), x = round(runif(n, 1, 3), 2), z = round(rnorm(n), 2), year = 2000 + sample(0:9, n, TRUE),
  a = sample(c("p", "q"), n, TRUE), b = sample(c("u", "v", "w"), n, TRUE), k = sample(1:3, n, TRUE),
  g = rep(1:4, each = 18), h = rep(1:2, 36), item = rep(1:9, 8)
)

# A column is stored as its products with fixed random rows, which identify it in three numbers.
probes <- matrix(round(rnorm(3 * n), 2), 3)
describe <- function(design) list(names = I(as.character(colnames(design))), probed = t(probes %*% design))

fixed <- c(
  "a*b", "b:z", "z*b - b", "a/z", "a/b", "(a + b)/x", "(a + z):x + b", "a:b", "x + (z - x)", "x + z:a + a:b",
  "x - (z - x) + z", "0 + b", "b - 1", "-1 + x + a + b", "0 + x:b", "0 + a*b", "0 + a:b", "0 + x + x:a + a:b",
  "x + (z - 1)", "0 + x + 1", "(a + b)^2", "(a + b + x)^2", "(a + b + x)^3 - a:b", "(x + z)**2 + I(x^2)",
  "b:a + a + b", "a + b %in% a", "as.factor(k)*x", "poly(x, 2)", "poly(year, 5)", "poly(log(x), degree = 3)*a",
  "poly(x, 3, raw = TRUE)", "poly(x, 2):poly(z, 2)", "x + I(2*x) + z", "k + factor(k)", "0 + k + factor(k)"
)
mixed <- c(
  "(1 | g)", "x + (x | g)", "x + (x || g)", "(0 + x | g)", "(x - 1 | g) + (1 | g)", "x + (1 | g/h)", "(1 | g:h)",
  "b + (b | g)", "b + (0 + b | g)", "a*x + (x*a | g)", "(a + z || g)", "(0 + x + z || g)", "0 + b + (z | g/h)",
  "x + (x | g) + (1 | item)", "(poly(x, 2) | g)", "0 + (1 | g)"
)
lenient <- lmerControl(check.rankX = "silent.drop.cols", check.scaleX = "ignore")
read <- function(right) lFormula(as.formula(paste("y ~", right)), table, control = lenient)
random <- function(right) {
  lapply(findbars(as.formula(paste("y ~", right))), function(bar) {
    c(list(level = I(all.vars(bar[[3]]))), describe(model.matrix(eval(call("~", bar[[2]])), table)))
  })
}
new <- c(1990, 2004.5, 2030)
jsonlite::write_json(
  list(
    table = as.list(table), probes = probes,
    fixed = sapply(fixed, function(right) describe(read(paste(right, "+ (1 | g)"))$X), simplify = FALSE),
    mixed = sapply(mixed, function(right) list(fixed = describe(model.matrix(
      nobars(as.formula(paste("y ~", right))), table)), random = random(right)), simplify = FALSE),
    poly = list(year = new, values = t(predict(poly(table$year, 5), new)))
  ),
  "designs.json", digits = I(13), auto_unbox = TRUE
)
