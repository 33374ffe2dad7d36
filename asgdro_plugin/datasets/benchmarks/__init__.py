"""Data sets that neither DomainBed nor WILDS has: the paper's, and two embedded ones."""
