update werkbank.lane_marks set label = labels[1] where cardinality(labels) > 0;
update werkbank.live_jobs l set created_at = j.created_at, type = j.type, timeout_secs = j.timeout_secs
from werkbank.jobs j where j.tenant = l.tenant and j.id = l.id;
update werkbank.finished_jobs f set created_at = j.created_at, seq = j.seq
from werkbank.jobs j where f.status <> 'succeeded' and j.tenant = f.tenant and j.id = f.id;
