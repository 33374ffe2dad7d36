"""All that is known of how DomainBed and its forks leave a run: its records, and its model."""
