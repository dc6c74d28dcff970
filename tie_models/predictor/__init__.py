"""Answers in people's own words and pictures: one sentence reader and one matcher, under two pipelines."""
