"""From files to tables and genotypes. Only the commands read files."""
