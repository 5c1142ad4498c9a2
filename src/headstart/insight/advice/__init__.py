"""`headstart advise`: from recorded calls to the price of each budget, where the time goes, and what to
change.

`advisor` picks the calls and runs the steps in order: `speeds` fits each target's rates, `traffic` splits
each call's time by them, `levers` replay the calls with one change each, and `ranking` orders those. For
a budget, `forecasts` rebuilds what the controller plans with, `quotes` prices it, and `verdicts` puts
that into words. `failures` finds the calls and the targets that fail.
"""
