"""The diagnosis, which says why a model misses.

`running` asks the model for the same referents at each step. The rest is a pure function of the scored rows: `outcomes`
gives each answer one outcome, `patterns` finds the steps and rows on which an error gathers, `findings` names those
errors, and `sentences` words them. `steps` scores the steps, `records` holds the result, and `report` lays it out.
"""
