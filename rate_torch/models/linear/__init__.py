"""The linear methods that the paper compares RATE with."""
