"""What every layer needs: checks of arguments, memory, isolation and storage."""
