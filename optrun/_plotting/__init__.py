"""What `optrun plot` draws: schedules, or the results of folders."""
