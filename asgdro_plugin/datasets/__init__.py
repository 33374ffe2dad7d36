"""The data sets that have a name: DomainBed's, WILDS', the paper's and the digits."""
