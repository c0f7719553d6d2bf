"""Making a study: `expected` lists its runs, `members` exports one, `collecting` all, and `making` joins them."""
