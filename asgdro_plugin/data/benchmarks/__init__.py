"""The paper's data sets that neither DomainBed nor WILDS has."""
