"""Can the chains be trusted, and does the model suit the data?"""
