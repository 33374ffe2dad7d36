"""Extensions to an unmodified DomainBed: one module here for each of its modules."""
