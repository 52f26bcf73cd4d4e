-- A lease gives each job a second entry in this index. With room for it on the page, Postgres need not first search the
-- page for entries to merge or remove.
alter index werkbank.live_jobs_pkey set (fillfactor = 45);
