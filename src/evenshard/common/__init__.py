"""Small tools that every folder uses: columns, hashes, names and options."""
