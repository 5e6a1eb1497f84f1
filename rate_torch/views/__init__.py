"""Tables and plots. They take plain tables and arrays, and know nothing of how those were computed."""
