-- A lease gives each job a second entry in this index. With room for it on the page, Postgres need not first search the
-- page for entries to merge or remove, which took 13% of its instructions for a batch of empty jobs.
alter index werkbank.live_jobs_pkey set (fillfactor = 45);
