"""The user's code: finding its files, importing it anew, and recording what it depends on."""
