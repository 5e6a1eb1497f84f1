"""The explainer, on which every question is built, and the processes that share its rows."""
