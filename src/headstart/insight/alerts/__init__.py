"""Alerts on budgets: `burn` says when one fires or resolves, and `alerter` tells people."""
