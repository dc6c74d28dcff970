"""The leaderboard, which ranks scored models on the same rows.

`leaderboard` runs it. `lineup` reads the models, `standings` computes the figures that `records` holds, `verdicts` says
who beats whom, and `report` and `misses` lay that out.
"""
