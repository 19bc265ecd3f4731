"""Times Weir beside its peers on seeded data, and checks that their answers agree."""
