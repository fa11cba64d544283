# Writes differential.input.tsv and differential.p_values.tsv.
library(limma)
library(survival)
set.seed(1)
n <- 36
samples <- data.frame(
  patient = rep(1:18, each = 2), two = rep(0:1, 18), three = sample(rep(0:2, 12)),
  batch = sample(rep(0:2, 12)), age = round(rnorm(n, 60, 10)), dose = round(rnorm(n), 2),
  time = sample(20, n, TRUE), event = rbinom(n, 1, 0.7)
)
x <- matrix(rnorm(40 * n), 40) * exp(rnorm(40, 0, 0.4)) + outer(rnorm(40, 0, 0.5), samples$two)
x <- round(x + outer(rnorm(40, 0, 0.05), samples$age), 2)
rownames(x) <- paste0("g", 1:40)
x[21:40, ][sample(20 * n, 90)] <- NA
test <- function(values, formula, terms) {
  fit <- eBayes(lmFit(values, model.matrix(formula, samples)))
  topTable(fit, terms, Inf, sort.by = "none")$P.Value[1:40]
}
samples$martingale <- residuals(coxph(Surv(time, event) ~ age + dose + strata(batch), samples))
p_values <- data.frame(
  plain = test(x, ~two, 2),
  paired = test(x, ~ two + age + factor(patient), 2),
  continuous = test(x, ~ dose + age + factor(batch), 2),
  three = test(x[1:20, ], ~ factor(three) + age, 2:3),
  cox = test(x, ~ martingale + age + dose + factor(batch), 2)
)
write.table(cbind(samples[1:8], t(x)), "differential.input.tsv", sep = "\t", quote = FALSE, row.names = FALSE)
write.table(signif(p_values, 9), "differential.p_values.tsv", sep = "\t", quote = FALSE, row.names = FALSE)
