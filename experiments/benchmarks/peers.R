# Arguments: a package, a job below, a file of big-endian doubles in rows, its number of columns,
# and the job's settings. The last line printed holds the job's seconds, then its answer.
options(java.parameters = "-Xmx8g")
arguments <- commandArgs(TRUE)
if (!suppressMessages(require(arguments[1], character.only = TRUE))) quit(status = 3)
cells <- readBin(arguments[3], "double", file.size(arguments[3]) / 8, endian = "big")
table <- matrix(cells, ncol = as.integer(arguments[4]), byrow = TRUE)
seconds <- function(work) system.time(work)[["elapsed"]]

# The first column is the class. rmcfs prints the time of its trees, without its long set-up.
run_mcfs <- function(size, subsets, threads) {
    data <- data.frame(table[, -1], class = letters[table[, 1] + 1])
    rank <- function(part, size, count) mcfs(class ~ ., part, projections = count,
        projectionSize = size, cutoffPermutations = 0, finalCV = FALSE, finalRuleset = FALSE,
        buildID = FALSE, threadsNumber = threads, seed = 1)$RI
    rank(data[1:30, c(1:100, ncol(data))], 50, 200) # Java compiles as it runs.
    total_seconds <- seconds(result <- rank(data, size, subsets))
    c(total_seconds, result$RI[match(names(data)[-ncol(data)], result$attribute)])
}

run_mrmr <- function(picks, threads) {
    states <- as.character(0:max(table))
    data <- list2DF(lapply(as.data.frame(table), function(column)
        structure(as.integer(column) + 1L, levels = states, class = "factor")))
    c(seconds(result <- MRMR(data[-1], data[[1]], picks, threads)), result$score)
}

# The first columns are the class and the fold, or 0 if the row only trains. Counts correct predictions.
cross_validate <- function(classify) function() {
    x <- table[, -(1:2), drop = FALSE]
    y <- factor(table[, 1])
    colnames(x) <- paste0("g", seq_len(ncol(x)))
    count_correct <- function(fold) {
        test <- table[, 2] == fold
        sum(classify(x[!test, , drop = FALSE], y[!test], x[test, , drop = FALSE]) == y[test])
    }
    folds <- setdiff(table[, 2], 0)
    count_correct(folds[1])
    c(seconds(result <- sum(sapply(folds, count_correct))), result)
}

run_rbf <- cross_validate(function(x, y, new) predict(svm(x, y, fitted = FALSE), new))
run_linear <- cross_validate(function(x, y, new)
    predict(svm(x, y, kernel = "linear", fitted = FALSE), new))
run_bayes <- cross_validate(function(x, y, new) predict(naiveBayes(x, y), new))
run_knn <- cross_validate(function(x, y, new) knn(x, new, y))
run_tree <- cross_validate(function(x, y, new) predict(
    rpart(y ~ ., data.frame(x, y), xval = 0, maxcompete = 0, maxsurrogate = 0),
    data.frame(new), type = "class"))

# The first columns are the class or time, the event (negative for classes) and the fold. The other
# outer folds are the inner folds. Returns the CPU seconds, each fold's size, and held-out scores.
run_nested_lasso <- function() {
    x <- table[, -(1:3)]
    fold <- table[, 3]
    is_survival <- table[1, 2] >= 0
    y <- if (is_survival) survival::Surv(table[, 1], table[, 2]) else table[, 1]
    scores <- numeric(nrow(x))
    fit_fold <- function(number) {
        train <- fold != number
        fit <- cv.glmnet(x[train, ], y[train], family = if (is_survival) "cox" else "binomial",
            foldid = as.integer(factor(fold[train])), nlambda = 40, lambda.min.ratio = 0.1)
        scores[!train] <<- predict(fit, x[!train, ], s = "lambda.min")
        fit$nzero[fit$index["min", 1]]
    }
    timing <- system.time(sizes <- sapply(sort(unique(fold)), fit_fold))
    c(timing[["user.self"]] + timing[["sys.self"]], sizes, scores)
}

result <- do.call(paste0("run_", arguments[2]), as.list(as.integer(arguments[-(1:4)])))
cat("\n", sprintf("%.12g", result), "\n")
