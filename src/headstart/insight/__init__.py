"""What the records say: budgets, alerts, advice and exporters."""
