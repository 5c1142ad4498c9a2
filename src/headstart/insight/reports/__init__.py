"""Figures from the ledger, for `headstart report` and for the dashboard."""
