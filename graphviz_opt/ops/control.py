"""Control flow: ops that run their regions once, or again and again."""
