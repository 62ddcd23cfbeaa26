"""How good an estimate is: optima, excess risk, baselines, regret and theory."""
