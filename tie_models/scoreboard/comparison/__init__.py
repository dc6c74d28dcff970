"""The leaderboard. In `leaderboard`, `lineup` reads the models, `standings` ranks them and `report` lays that out."""
