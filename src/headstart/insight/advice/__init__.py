"""From recorded calls to advice: where the time goes, what to change, and what that will gain.

`advisor` runs the steps in order: `sample` picks the calls, `speeds` fits each target's rates, `traffic`
splits each call's time by them, `levers` replay the calls with one change each, and `ranking` orders those.
"""
