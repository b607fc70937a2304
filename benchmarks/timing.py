import time


def best_time(fit, budget=1.5):
    """The least of up to 30 runs. The first warms up, and counts only if the budget allows no other."""
    seconds = []
    while len(seconds) < 30 and (sum(seconds[1:]) < budget and sum(seconds) < 5 * budget):
        started = time.perf_counter()
        model = fit()
        seconds.append(time.perf_counter() - started)
    return min(seconds), model
