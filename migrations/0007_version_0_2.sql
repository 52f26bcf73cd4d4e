-- Written by `npm run migration`. The source is in sql/ and src/db/schema/.
-- It is one transaction, so a running server sees either none of it or all.
--
--   Part 1. Lock the tables and views
--   Part 2. Drop what is gone, or cannot be replaced in place
--   Part 3. Change tables and indexes
--   Part 4. Define types, functions, views, triggers and comments
--   Part 5. Run the one-time steps, such as filling new columns
--   Part 6. Set the rights, and record this migration
--
set local lock_timeout = '5s';
-- A function may call one that is defined further down.
set local check_function_bodies = off;

-- ####################################################################################################
-- Part 1. Lock the tables and views
-- ####################################################################################################

-- Servers keep working meanwhile, and lock these in any order. Taking every lock first, and starting over after a
-- deadlock, keeps one from undoing the migration halfway.
do $$
declare
  v_relation record;
begin
  for attempt in 1 .. 20 loop
    begin
      for v_relation in
        select oid::regclass as name, relowner::regrole as owner, relkind = 'v' as is_view from pg_class
        where relnamespace = 'werkbank'::regnamespace and relkind in ('v', 'r') and relname <> 'migrations'
        order by is_view desc, relname <> 'live_jobs', relname
      loop
        -- LOCK on a view would also lock the catalogues that it reads. Naming its own owner again changes nothing.
        execute case when v_relation.is_view then format('alter view %s owner to %s', v_relation.name, v_relation.owner)
          else format('lock table %s', v_relation.name) end;
      end loop;
      return;
    exception when deadlock_detected then
      if attempt = 20 then raise; end if;
    end;
  end loop;
end $$;

-- ####################################################################################################
-- Part 2. Drop what is gone, or cannot be replaced in place
-- ####################################################################################################

drop function werkbank.fold_throughput;
drop function werkbank.note_sweep;
drop function werkbank.close_findings;
drop function werkbank.store_findings;
drop function werkbank.run_rechecks;
drop function werkbank.end_jobs;
drop function werkbank.settle_needs;
drop function werkbank.finish_jobs;
drop function werkbank.due_again_at;
drop function werkbank.take_jobs;
drop function werkbank.describe_lease;
drop function werkbank.keep_free_keys;
drop function werkbank.drop_last;
drop function werkbank.merge_lanes;
drop function werkbank.open_lanes;
drop function werkbank.wait_for_needs;
drop function werkbank.unpack_jobs;
drop function werkbank.park_key;
drop function werkbank.compact_lanes;
drop procedure werkbank.pin_plans;
drop type werkbank.candidate;
drop type werkbank.lease_request;

-- ####################################################################################################
-- Part 3. Change tables and indexes
-- ####################################################################################################

CREATE SEQUENCE "werkbank"."event_places" INCREMENT BY 1 MINVALUE 1 MAXVALUE 9223372036854775807 START WITH 1 CACHE 1;--> statement-breakpoint
CREATE TABLE "werkbank"."artifacts" (
	"tenant" text COLLATE "C" NOT NULL,
	"job_id" text COLLATE "C" NOT NULL,
	"attempt" integer NOT NULL,
	"path" text COLLATE "C" NOT NULL,
	"sha256" text COLLATE "C" NOT NULL,
	"size" bigint NOT NULL,
	"created_at" timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
	CONSTRAINT "artifacts_pkey" PRIMARY KEY("tenant","job_id","attempt","path")
);
--> statement-breakpoint
CREATE TABLE "werkbank"."blob_chunks" (
	"tenant" text COLLATE "C" NOT NULL,
	"blob_id" uuid NOT NULL,
	"seq" integer NOT NULL,
	"data" "bytea" NOT NULL,
	CONSTRAINT "blob_chunks_pkey" PRIMARY KEY("tenant","blob_id","seq")
);
--> statement-breakpoint
CREATE TABLE "werkbank"."blobs" (
	"tenant" text COLLATE "C" NOT NULL,
	"id" uuid NOT NULL,
	"sha256" text COLLATE "C" NOT NULL,
	"size" bigint NOT NULL,
	"stored" boolean NOT NULL,
	"storage" text NOT NULL,
	"is_input" boolean NOT NULL,
	"check_at" timestamp with time zone NOT NULL,
	"created_at" timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
	CONSTRAINT "blobs_pkey" PRIMARY KEY("tenant","id"),
	CONSTRAINT "blobs_storage_known" CHECK (storage in ('postgres', 's3'))
);
--> statement-breakpoint
CREATE TABLE "werkbank"."job_blobs" (
	"tenant" text COLLATE "C" NOT NULL,
	"job_id" text COLLATE "C" NOT NULL,
	"sha256" text COLLATE "C" NOT NULL,
	CONSTRAINT "job_blobs_pkey" PRIMARY KEY("tenant","job_id","sha256")
);
--> statement-breakpoint
CREATE TABLE "werkbank"."s3_removals" (
	"object" text COLLATE "C" PRIMARY KEY NOT NULL,
	"due_at" timestamp with time zone NOT NULL
);
--> statement-breakpoint
CREATE TABLE "werkbank"."drained_runners" (
	"runner_id" text COLLATE "C" PRIMARY KEY NOT NULL,
	"drained_at" timestamp with time zone DEFAULT clock_timestamp() NOT NULL
);
--> statement-breakpoint
CREATE TABLE "werkbank"."event_log" (
	"id" bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY (sequence name "werkbank"."event_log_id_seq" INCREMENT BY 1 MINVALUE 1 MAXVALUE 9223372036854775807 START WITH 1 CACHE 1),
	"place" bigint,
	"tenant" text COLLATE "C",
	"at" timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
	"type" text NOT NULL,
	"actor" text NOT NULL,
	"actor_id" text NOT NULL,
	"subject" text,
	"data" jsonb NOT NULL
);
--> statement-breakpoint
CREATE TABLE "werkbank"."finding_changes" (
	"tenant" text COLLATE "C" NOT NULL,
	"target_id" text COLLATE "C" NOT NULL,
	"kind" text COLLATE "C" NOT NULL,
	"fingerprint" text COLLATE "C" NOT NULL,
	"id" bigint GENERATED ALWAYS AS IDENTITY (sequence name "werkbank"."finding_changes_id_seq" INCREMENT BY 1 MINVALUE 1 MAXVALUE 9223372036854775807 START WITH 1 CACHE 1),
	"at" timestamp with time zone NOT NULL,
	"change" text NOT NULL,
	"job_id" text,
	"actor" text,
	"status" text NOT NULL,
	"severity" text NOT NULL,
	"previous_severity" text,
	"note" text,
	"until" timestamp with time zone,
	"reason" text,
	CONSTRAINT "finding_changes_pkey" PRIMARY KEY("tenant","target_id","kind","fingerprint","id"),
	CONSTRAINT "finding_changes_change_known" CHECK (change in ('found', 'fixed', 'reopened', 'rerated', 'triaged', 'triage_ended'))
);
--> statement-breakpoint
CREATE TABLE "werkbank"."preview_findings" (
	"tenant" text COLLATE "C" NOT NULL,
	"job_id" text COLLATE "C" NOT NULL,
	"attempt" integer NOT NULL,
	"kind" text NOT NULL,
	"fingerprint" text COLLATE "C" NOT NULL,
	"is_new" boolean NOT NULL,
	"matches" boolean NOT NULL,
	"finding" jsonb NOT NULL,
	CONSTRAINT "preview_findings_pkey" PRIMARY KEY("tenant","job_id","attempt","kind","fingerprint")
);
--> statement-breakpoint
CREATE TABLE "werkbank"."sbom_scans" (
	"tenant" text COLLATE "C" NOT NULL,
	"target_id" text COLLATE "C" NOT NULL,
	"scope" text COLLATE "C" NOT NULL,
	"began_at" timestamp with time zone NOT NULL,
	CONSTRAINT "sbom_scans_pkey" PRIMARY KEY("tenant","target_id","scope")
);
--> statement-breakpoint
CREATE TABLE "werkbank"."sightings" (
	"tenant" text COLLATE "C" NOT NULL,
	"target_id" text COLLATE "C" NOT NULL,
	"kind" text COLLATE "C" NOT NULL,
	"fingerprint" text COLLATE "C" NOT NULL,
	"scope" text COLLATE "C" NOT NULL,
	"source" text COLLATE "C" NOT NULL,
	"scanner" text,
	"status" text,
	"severity" text NOT NULL,
	"scan_began_at" timestamp with time zone NOT NULL,
	"closed_by_job_id" text,
	"reported_as" text COLLATE "C",
	"digest" text,
	"match" text,
	"rule_id" text,
	"cve" text,
	"aliases" text[],
	"file_path" text,
	"line_number" integer,
	"component" text,
	"endpoint" text,
	"parameter" text,
	CONSTRAINT "sightings_pkey" PRIMARY KEY("tenant","target_id","kind","fingerprint","scope","source")
);
--> statement-breakpoint
CREATE TABLE "werkbank"."sources" (
	"tenant" text COLLATE "C" NOT NULL,
	"target_id" text COLLATE "C" NOT NULL,
	"scope" text COLLATE "C" NOT NULL,
	"source" text COLLATE "C" NOT NULL,
	"last_began_at" timestamp with time zone NOT NULL,
	"complete_began_at" timestamp with time zone,
	"complete_job_id" text,
	"digest" text,
	"digest_version" uuid,
	CONSTRAINT "sources_pkey" PRIMARY KEY("tenant","target_id","scope","source")
);
--> statement-breakpoint
CREATE TABLE "werkbank"."target_scans" (
	"tenant" text COLLATE "C" NOT NULL,
	"target_id" text COLLATE "C" NOT NULL,
	"scope" text COLLATE "C" NOT NULL,
	"id" bigint GENERATED ALWAYS AS IDENTITY (sequence name "werkbank"."target_scans_id_seq" INCREMENT BY 1 MINVALUE 1 MAXVALUE 9223372036854775807 START WITH 1 CACHE 1),
	"scanned_at" timestamp with time zone NOT NULL,
	"job_id" text NOT NULL,
	"good_at" timestamp with time zone,
	"good_job_id" text,
	CONSTRAINT "target_scans_pkey" PRIMARY KEY("tenant","target_id","scope","id")
);
--> statement-breakpoint
CREATE TABLE "werkbank"."target_versions" (
	"tenant" text COLLATE "C" NOT NULL,
	"target_id" text COLLATE "C" NOT NULL,
	"version" uuid NOT NULL,
	"reserved_by" text,
	"reserved_until" timestamp with time zone,
	CONSTRAINT "target_versions_pkey" PRIMARY KEY("tenant","target_id")
);
--> statement-breakpoint
CREATE TABLE "werkbank"."chain_keys" (
	"tenant" text COLLATE "C" NOT NULL,
	"concurrency_key" text COLLATE "C" NOT NULL,
	"chain" bigint NOT NULL,
	"first_job_id" text NOT NULL,
	"held_since" timestamp with time zone NOT NULL,
	CONSTRAINT "chain_keys_pkey" PRIMARY KEY("tenant","concurrency_key")
);
--> statement-breakpoint
CREATE TABLE "werkbank"."dedupe_keys" (
	"tenant" text COLLATE "C" NOT NULL,
	"key" text COLLATE "C" NOT NULL,
	"job_id" text COLLATE "C",
	CONSTRAINT "dedupe_keys_pkey" PRIMARY KEY("tenant","key")
);
--> statement-breakpoint
CREATE TABLE "werkbank"."schedule_runs" (
	"tenant" text COLLATE "C" NOT NULL,
	"name" text COLLATE "C" NOT NULL,
	"last_job_id" text COLLATE "C" NOT NULL,
	"job_ids" text[] NOT NULL,
	"check_at" timestamp with time zone NOT NULL,
	CONSTRAINT "schedule_runs_pkey" PRIMARY KEY("tenant","name","last_job_id")
);
--> statement-breakpoint
CREATE TABLE "werkbank"."deleted_tenants" (
	"name" text COLLATE "C" PRIMARY KEY NOT NULL,
	"deleted_at" timestamp with time zone NOT NULL,
	"purge_at" timestamp with time zone
);
--> statement-breakpoint
CREATE TABLE "werkbank"."webhook_deliveries" (
	"tenant" text COLLATE "C" NOT NULL,
	"webhook_id" text COLLATE "C" NOT NULL,
	"event_id" bigint NOT NULL,
	"attempts" integer NOT NULL,
	"due_at" timestamp with time zone NOT NULL,
	CONSTRAINT "webhook_deliveries_pkey" PRIMARY KEY("event_id","webhook_id")
);
--> statement-breakpoint
CREATE TABLE "werkbank"."webhooks" (
	"id" text COLLATE "C" PRIMARY KEY NOT NULL,
	"tenant" text COLLATE "C" NOT NULL,
	"url" text NOT NULL,
	"secret" text NOT NULL,
	"types" text[] NOT NULL,
	"min_severity" text,
	"created_at" timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
	"last_attempt_at" timestamp with time zone,
	"last_outcome" text,
	"last_delivered_at" timestamp with time zone,
	CONSTRAINT "webhooks_min_severity_known" CHECK (min_severity in ('critical', 'high', 'medium', 'low', 'info'))
);
--> statement-breakpoint
ALTER TABLE "werkbank"."tokens" DROP CONSTRAINT "tokens_role_known";--> statement-breakpoint
DROP INDEX "werkbank"."finished_jobs_unsuccessful";--> statement-breakpoint
DROP INDEX "werkbank"."dast_findings_by_age";--> statement-breakpoint
DROP INDEX "werkbank"."findings_by_age";--> statement-breakpoint
ALTER TABLE "werkbank"."new_throughput" ADD COLUMN "id" bigint PRIMARY KEY NOT NULL GENERATED ALWAYS AS IDENTITY (sequence name "werkbank"."new_throughput_id_seq" INCREMENT BY 1 MINVALUE 1 MAXVALUE 9223372036854775807 START WITH 1 CACHE 1);--> statement-breakpoint
ALTER TABLE "werkbank"."runners" ADD COLUMN "lease_lost_at" timestamp with time zone;--> statement-breakpoint
ALTER TABLE "werkbank"."runners" ADD COLUMN "features" text[] DEFAULT '{}' NOT NULL;--> statement-breakpoint
ALTER TABLE "werkbank"."sweeper" ADD COLUMN "last_gap" interval;--> statement-breakpoint
ALTER TABLE "werkbank"."dast_findings" ADD COLUMN "cve" text;--> statement-breakpoint
ALTER TABLE "werkbank"."dast_findings" ADD COLUMN "aliases" text[] DEFAULT '{}' NOT NULL;--> statement-breakpoint
ALTER TABLE "werkbank"."dast_findings" ADD COLUMN "first_job_id" text;--> statement-breakpoint
ALTER TABLE "werkbank"."dast_findings" ADD COLUMN "fixed_at" timestamp with time zone;--> statement-breakpoint
ALTER TABLE "werkbank"."dast_findings" ADD COLUMN "fixed_by_job_id" text;--> statement-breakpoint
ALTER TABLE "werkbank"."dast_findings" ADD COLUMN "scan_status" text DEFAULT 'open';--> statement-breakpoint
ALTER TABLE "werkbank"."dast_findings" ADD COLUMN "triage_status" text;--> statement-breakpoint
ALTER TABLE "werkbank"."dast_findings" ADD COLUMN "triage_until" timestamp with time zone;--> statement-breakpoint
ALTER TABLE "werkbank"."dast_findings" ADD COLUMN "triage_version" integer DEFAULT 0 NOT NULL;--> statement-breakpoint
ALTER TABLE "werkbank"."findings" ADD COLUMN "aliases" text[] DEFAULT '{}' NOT NULL;--> statement-breakpoint
ALTER TABLE "werkbank"."findings" ADD COLUMN "first_job_id" text;--> statement-breakpoint
ALTER TABLE "werkbank"."findings" ADD COLUMN "fixed_at" timestamp with time zone;--> statement-breakpoint
ALTER TABLE "werkbank"."findings" ADD COLUMN "fixed_by_job_id" text;--> statement-breakpoint
ALTER TABLE "werkbank"."findings" ADD COLUMN "scan_status" text DEFAULT 'open';--> statement-breakpoint
ALTER TABLE "werkbank"."findings" ADD COLUMN "triage_status" text;--> statement-breakpoint
ALTER TABLE "werkbank"."findings" ADD COLUMN "triage_until" timestamp with time zone;--> statement-breakpoint
ALTER TABLE "werkbank"."findings" ADD COLUMN "triage_version" integer DEFAULT 0 NOT NULL;--> statement-breakpoint
ALTER TABLE "werkbank"."findings" ADD COLUMN "locations" jsonb;--> statement-breakpoint
ALTER TABLE "werkbank"."reported_findings" ADD COLUMN "statuses" text[];--> statement-breakpoint
ALTER TABLE "werkbank"."reported_findings" ADD COLUMN "digest" text;--> statement-breakpoint
ALTER TABLE "werkbank"."sbom_entries" ADD COLUMN "type" text;--> statement-breakpoint
ALTER TABLE "werkbank"."sbom_entries" ADD COLUMN "licenses" text[];--> statement-breakpoint
ALTER TABLE "werkbank"."sbom_entries" ADD COLUMN "scan_began_at" timestamp with time zone;--> statement-breakpoint
ALTER TABLE "werkbank"."finished_jobs" ADD COLUMN "created_at" timestamp with time zone;--> statement-breakpoint
ALTER TABLE "werkbank"."finished_jobs" ADD COLUMN "seq" bigint;--> statement-breakpoint
ALTER TABLE "werkbank"."jobs" ADD COLUMN "step" text;--> statement-breakpoint
ALTER TABLE "werkbank"."jobs" ADD COLUMN "after_jobs" text[];--> statement-breakpoint
ALTER TABLE "werkbank"."jobs" ADD COLUMN "keep_key" boolean;--> statement-breakpoint
ALTER TABLE "werkbank"."jobs" ADD COLUMN "dedupe" jsonb;--> statement-breakpoint
ALTER TABLE "werkbank"."jobs" ADD COLUMN "preview" boolean;--> statement-breakpoint
ALTER TABLE "werkbank"."jobs" ADD COLUMN "revision" text;--> statement-breakpoint
ALTER TABLE "werkbank"."jobs" ADD COLUMN "submitted_by" text;--> statement-breakpoint
ALTER TABLE "werkbank"."jobs" ADD COLUMN "trace" jsonb;--> statement-breakpoint
ALTER TABLE "werkbank"."jobs" ADD COLUMN "features" text[];--> statement-breakpoint
ALTER TABLE "werkbank"."lane_marks" ADD COLUMN "label" text COLLATE "C" DEFAULT '' NOT NULL;--> statement-breakpoint
ALTER TABLE "werkbank"."lane_marks" ADD COLUMN "features" text[] DEFAULT '{}' NOT NULL;--> statement-breakpoint
ALTER TABLE "werkbank"."live_jobs" ADD COLUMN "created_at" timestamp with time zone DEFAULT now() NOT NULL;--> statement-breakpoint
ALTER TABLE "werkbank"."live_jobs" ADD COLUMN "ready_at" timestamp with time zone;--> statement-breakpoint
ALTER TABLE "werkbank"."live_jobs" ADD COLUMN "type" text;--> statement-breakpoint
ALTER TABLE "werkbank"."live_jobs" ADD COLUMN "timeout_secs" integer;--> statement-breakpoint
ALTER TABLE "werkbank"."live_jobs" ADD COLUMN "chain" bigint;--> statement-breakpoint
ALTER TABLE "werkbank"."open_needs" ADD COLUMN "any_status" boolean DEFAULT false NOT NULL;--> statement-breakpoint
ALTER TABLE "werkbank"."schedules" ADD COLUMN "jobs" jsonb;--> statement-breakpoint
ALTER TABLE "werkbank"."schedules" ADD COLUMN "jobs_next_run_at" timestamp with time zone;--> statement-breakpoint
ALTER TABLE "werkbank"."schedules" ADD COLUMN "saved_at" timestamp with time zone;--> statement-breakpoint
ALTER TABLE "werkbank"."schedules" ADD COLUMN "last_job_ids" text[];--> statement-breakpoint
ALTER TABLE "werkbank"."schedules" ADD COLUMN "last_run_at" timestamp with time zone;--> statement-breakpoint
ALTER TABLE "werkbank"."schedules" ADD COLUMN "last_status" text;--> statement-breakpoint
ALTER TABLE "werkbank"."schedules" ADD COLUMN "last_success_at" timestamp with time zone;--> statement-breakpoint
ALTER TABLE "werkbank"."schedules" ADD COLUMN "failed_runs" integer;--> statement-breakpoint
ALTER TABLE "werkbank"."schedules" ADD COLUMN "skipped_slots" integer;--> statement-breakpoint
ALTER TABLE "werkbank"."schedules" ADD COLUMN "last_skipped_at" timestamp with time zone;--> statement-breakpoint
ALTER TABLE "werkbank"."schedules" ADD COLUMN "error" text;--> statement-breakpoint
ALTER TABLE "werkbank"."tenants" ADD COLUMN "max_queued" integer;--> statement-breakpoint
ALTER TABLE "werkbank"."tokens" ADD COLUMN "previews_only" boolean DEFAULT false NOT NULL;--> statement-breakpoint
ALTER TABLE "werkbank"."artifacts" ADD CONSTRAINT "artifacts_of_job" FOREIGN KEY ("tenant","job_id") REFERENCES "werkbank"."jobs"("tenant","id") ON DELETE cascade ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "werkbank"."blob_chunks" ADD CONSTRAINT "blob_chunks_of_blob" FOREIGN KEY ("tenant","blob_id") REFERENCES "werkbank"."blobs"("tenant","id") ON DELETE cascade ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "werkbank"."job_blobs" ADD CONSTRAINT "job_blobs_of_job" FOREIGN KEY ("tenant","job_id") REFERENCES "werkbank"."jobs"("tenant","id") ON DELETE cascade ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "werkbank"."preview_findings" ADD CONSTRAINT "preview_findings_reported" FOREIGN KEY ("tenant","job_id","attempt","kind") REFERENCES "werkbank"."reported_findings"("tenant","job_id","attempt","kind") ON DELETE cascade ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "werkbank"."schedule_runs" ADD CONSTRAINT "schedule_runs_schedule" FOREIGN KEY ("tenant","name") REFERENCES "werkbank"."schedules"("tenant","name") ON DELETE cascade ON UPDATE cascade;--> statement-breakpoint
ALTER TABLE "werkbank"."webhooks" ADD CONSTRAINT "webhooks_tenant_tenants_tenant_fk" FOREIGN KEY ("tenant") REFERENCES "werkbank"."tenants"("tenant") ON DELETE cascade ON UPDATE no action;--> statement-breakpoint
CREATE INDEX "artifacts_by_digest" ON "werkbank"."artifacts" USING btree ("sha256","tenant");--> statement-breakpoint
CREATE UNIQUE INDEX "blobs_stored_once" ON "werkbank"."blobs" USING btree ("tenant","sha256") WHERE stored;--> statement-breakpoint
CREATE INDEX "blobs_due" ON "werkbank"."blobs" USING btree ("check_at");--> statement-breakpoint
CREATE INDEX "job_blobs_by_digest" ON "werkbank"."job_blobs" USING btree ("sha256","tenant");--> statement-breakpoint
CREATE INDEX "s3_removals_due" ON "werkbank"."s3_removals" USING btree ("due_at");--> statement-breakpoint
CREATE UNIQUE INDEX "event_log_in_order" ON "werkbank"."event_log" USING btree ("place") WHERE place is not null and id > 0;--> statement-breakpoint
CREATE INDEX "event_log_unpublished" ON "werkbank"."event_log" USING btree ("id") WHERE place is null;--> statement-breakpoint
CREATE INDEX "event_log_by_tenant" ON "werkbank"."event_log" USING btree ("tenant","place");--> statement-breakpoint
CREATE INDEX "event_log_by_age" ON "werkbank"."event_log" USING btree ("at");--> statement-breakpoint
CREATE INDEX "finding_changes_by_time" ON "werkbank"."finding_changes" USING btree ("tenant","target_id","change","at") WHERE change in ('fixed', 'reopened') and at is not null;--> statement-breakpoint
CREATE INDEX "dedupe_keys_by_job" ON "werkbank"."dedupe_keys" USING btree ("tenant","job_id") WHERE job_id is not null;--> statement-breakpoint
CREATE INDEX "schedule_runs_to_check" ON "werkbank"."schedule_runs" USING btree ("check_at");--> statement-breakpoint
CREATE INDEX "deleted_tenants_to_purge" ON "werkbank"."deleted_tenants" USING btree ("purge_at") WHERE purge_at is not null;--> statement-breakpoint
CREATE INDEX "webhook_deliveries_due" ON "werkbank"."webhook_deliveries" USING btree ("tenant","webhook_id","due_at","event_id");--> statement-breakpoint
CREATE INDEX "webhooks_by_tenant" ON "werkbank"."webhooks" USING btree ("tenant");--> statement-breakpoint
CREATE INDEX "webhooks_for_endings" ON "werkbank"."webhooks" USING btree ("tenant") WHERE 'job.ended' = any(types);--> statement-breakpoint
CREATE INDEX "dast_findings_by_status" ON "werkbank"."dast_findings" USING btree ("tenant","status","severity","first_seen_at","target_id","fingerprint") WHERE first_seen_at is not null and status is not null;--> statement-breakpoint
CREATE INDEX "dast_findings_by_target" ON "werkbank"."dast_findings" USING btree ("tenant","target_id","status","severity","first_seen_at","fingerprint") WHERE first_seen_at is not null and status is not null;--> statement-breakpoint
CREATE INDEX "dast_findings_triaged_as_fixed" ON "werkbank"."dast_findings" USING btree ("tenant","target_id") WHERE triage_status = 'fixed';--> statement-breakpoint
CREATE INDEX "dast_findings_by_triage_end" ON "werkbank"."dast_findings" USING btree ("triage_until") WHERE triage_until is not null;--> statement-breakpoint
CREATE INDEX "findings_by_status" ON "werkbank"."findings" USING btree ("tenant","status","severity","first_seen_at","target_id","fingerprint") WHERE first_seen_at is not null and status is not null;--> statement-breakpoint
CREATE INDEX "findings_by_target" ON "werkbank"."findings" USING btree ("tenant","target_id","status","severity","first_seen_at","fingerprint") WHERE first_seen_at is not null and status is not null;--> statement-breakpoint
CREATE INDEX "findings_triaged_as_fixed" ON "werkbank"."findings" USING btree ("tenant","target_id") WHERE triage_status = 'fixed';--> statement-breakpoint
CREATE INDEX "findings_by_triage_end" ON "werkbank"."findings" USING btree ("triage_until") WHERE triage_until is not null;--> statement-breakpoint
CREATE INDEX "sbom_entries_by_target" ON "werkbank"."sbom_entries" USING btree ("tenant","target_id","first_seen_at","scope","fingerprint");--> statement-breakpoint
CREATE INDEX "finished_jobs_unsuccessful_by_age" ON "werkbank"."finished_jobs" USING btree ("tenant","status","created_at","seq") WHERE status <> 'succeeded';--> statement-breakpoint
CREATE INDEX "finished_jobs_successful_by_end" ON "werkbank"."finished_jobs" USING btree ("tenant","finished_at") WHERE status = 'succeeded';--> statement-breakpoint
CREATE INDEX "finished_jobs_unsuccessful_by_end" ON "werkbank"."finished_jobs" USING btree ("tenant","status","finished_at") WHERE status <> 'succeeded';--> statement-breakpoint
CREATE INDEX "jobs_by_target" ON "werkbank"."jobs" USING btree ("tenant","target_id","created_at","seq") WHERE seq > 0;--> statement-breakpoint
CREATE INDEX "jobs_by_retry_of" ON "werkbank"."jobs" USING btree ("tenant","retry_of","seq") WHERE retry_of is not null;--> statement-breakpoint
CREATE INDEX "lane_marks_by_label" ON "werkbank"."lane_marks" USING btree ("label","executor","tenant","lane") WHERE executor <> '';--> statement-breakpoint
CREATE INDEX "live_jobs_queued_by_age" ON "werkbank"."live_jobs" USING btree ("tenant","created_at","seq") WHERE leased_at is null;--> statement-breakpoint
CREATE INDEX "live_jobs_active_by_tenant" ON "werkbank"."live_jobs" USING btree ("tenant","leased_at") WHERE leased_at is not null;--> statement-breakpoint
CREATE INDEX "live_jobs_by_chain" ON "werkbank"."live_jobs" USING btree ("tenant","chain","seq") WHERE chain is not null;--> statement-breakpoint
CREATE INDEX "schedules_next_slot" ON "werkbank"."schedules" USING btree (coalesce(next_run_at, jobs_next_run_at),"tenant","name");--> statement-breakpoint
CREATE INDEX "dast_findings_by_age" ON "werkbank"."dast_findings" USING btree ("tenant","first_seen_at","target_id","fingerprint") WHERE first_seen_at is not null;--> statement-breakpoint
CREATE INDEX "findings_by_age" ON "werkbank"."findings" USING btree ("tenant","first_seen_at","target_id","fingerprint") WHERE first_seen_at is not null;--> statement-breakpoint
ALTER TABLE "werkbank"."schedules" ADD CONSTRAINT "schedules_one_next_slot" CHECK (case when jobs is null then jobs_next_run_at else next_run_at end is null);--> statement-breakpoint
ALTER TABLE "werkbank"."tenants" ADD CONSTRAINT "tenants_max_queued_not_negative" CHECK (max_queued >= 0);--> statement-breakpoint
ALTER TABLE "werkbank"."tokens" ADD CONSTRAINT "tokens_previews_only_for_submitters" CHECK (not previews_only or role = 'submitter');--> statement-breakpoint
ALTER TABLE "werkbank"."tokens" ADD CONSTRAINT "tokens_role_known" CHECK (role in ('admin', 'operator', 'viewer', 'runner', 'submitter'));

-- ####################################################################################################
-- Part 4. Define types, functions, views, triggers and comments
-- ####################################################################################################

-- ==== sql/findings.sql

create type werkbank.matched_result as (
  fingerprint text collate "C", source text collate "C", reported_as text, digest text, match text, gained_location boolean,
  scanner text, title text, severity text, status text, description text, rule_id text, cwe text, remediation text,
  cve text, aliases text[], scan_type text, cvss_score double precision, file_path text, line_number integer,
  locations jsonb, component text, analysis_state text, endpoint text, method text, parameter text, evidence text
);
comment on type werkbank.matched_result is 'Internal. A reported finding of either kind, under the name of the finding that it is.';

create type werkbank.matched_list as (
  found json,
  changed json,
  restated json,
  fingerprints text[],
  severities text[],
  statuses text[]
);
comment on type werkbank.matched_list is
  'Internal. What a scan says of one kind of finding. found and changed hold a matched_result for each new finding, and for each sighting that is new or differs. restated gives sightings only a status, or none. The arrays list all that was reported.';

create type werkbank.matched_scan as (
  findings werkbank.matched_list,
  dast_findings werkbank.matched_list,
  sbom json,
  sources text[],
  complete_sources text[],
  succeeded boolean,
  incomplete boolean,
  digest text
);
comment on type werkbank.matched_scan is
  'Internal. A result after matching, with the sources that speak in it and those among them that covered everything. A later result with the same digest need not be matched.';

-- ==== sql/lease-lanes.sql

create type werkbank.lease_request as (
  tenants text[],
  after_tenant text collate "C",
  runner_id text,
  executor text,
  labels text[],
  types text[],
  features text[],
  max integer,
  ttl_secs integer,
  request bigint,
  secrets bytea
);
comment on type werkbank.lease_request is
  'Internal. Null tenants or types mean all. Turns go on from after_tenant. request is a hash of the request id. secrets holds 16 random bytes for each job.';

-- ==== sql/lease.sql

create type werkbank.lease as (
  tenant text collate "C",
  id text collate "C",
  token bytea,
  attempt integer,
  ready_at timestamptz
);
comment on type werkbank.lease is 'Internal. An active job, and since when it could have been leased.';

-- ==== sql/tenants-readers.sql

create or replace procedure werkbank.guard_tenant_readers() language plpgsql
set search_path = pg_catalog, pg_temp set client_min_messages = warning as $$
declare
  v_relation record;
begin
  for v_relation in
    select c.oid::regclass as name, c.relkind, c.relrowsecurity, c.reloptions from pg_class c
    where c.relnamespace = 'werkbank'::regnamespace and c.relname <> 'reader_scope'
      and exists(select from aclexplode(c.relacl) granted where granted.grantee = to_regrole('werkbank_tenant_reader'))
  loop
    if v_relation.relkind = 'v' then
      continue when 'security_barrier=true' = any(v_relation.reloptions);
      execute format('alter view %s set (security_barrier = true)', v_relation.name);
    elsif exists(select from pg_attribute where attrelid = v_relation.name and attname = 'tenant') then
      continue when v_relation.relrowsecurity
        and exists(select from pg_policy where polrelid = v_relation.name and polname = 'own_tenants');
      -- Everyone else must see what they saw before: all rows, or what a DBA's own policies allow.
      execute format($guard$
        alter table %1$s enable row level security;
        drop policy if exists all_rows on %1$s;
        drop policy if exists own_tenants on %1$s;
        create policy all_rows on %1$s to %2$s using (true);
        create policy own_tenants on %1$s as restrictive to werkbank_tenant_reader
          using (coalesce(tenant = any((select tenants from werkbank.reader_scope)::text[]), true))
      $guard$, v_relation.name, case when v_relation.relrowsecurity then 'werkbank_tenant_reader' else 'public' end);
    end if;
  end loop;
end $$;
comment on procedure werkbank.guard_tenant_readers is
  'For migrations. Gives a security barrier to each view, and row security to each table, that werkbank_tenant_reader may read.';

-- ==== sql/blobs.sql

create or replace function werkbank.input_digests(p_details jsonb) returns setof text language sql immutable as $$
  select distinct parts[1]
  from jsonb_path_query(p_details, '$.inputs.*.blob') blob,
    regexp_match(lower(blob #>> '{}'), '^\s*sha256:([0-9a-f]{64})\s*$') parts
  where parts is not null
$$;
comment on function werkbank.input_digests is 'Internal. The digests of the blobs that a job''s inputs name.';

create or replace function werkbank.note_job_blobs() returns trigger language plpgsql
set search_path = pg_catalog, pg_temp set enable_seqscan = off set enable_bitmapscan = off set jit = off
as $$
declare
  v_digest text;
begin
  for v_digest in select werkbank.input_digests(new.details) loop
    insert into werkbank.job_blobs (tenant, job_id, sha256) values (new.tenant, new.id, v_digest);
    perform from werkbank.blobs b where b.tenant = new.tenant and b.sha256 = v_digest and b.stored for key share;
  end loop;
  return null;
end $$;
comment on function werkbank.note_job_blobs is 'Internal. Records the blobs of a new job, however it was enqueued.';

create or replace function werkbank.remove_unused_blobs(p_limit integer, p_now timestamptz) returns integer language plpgsql
set search_path = pg_catalog, pg_temp set lock_timeout = '1s' set enable_seqscan = off set enable_bitmapscan = off set jit = off
as $$
declare
  v_now timestamptz := coalesce(p_now, clock_timestamp());
  -- Blobs with many chunks make a batch smaller.
  v_stop_at timestamptz := clock_timestamp() + interval '500 milliseconds';
  v_blob werkbank.blobs;
  v_removed integer := 0;
begin
  for v_blob in
    select * from werkbank.blobs b where b.check_at <= v_now order by b.check_at limit p_limit for update skip locked
  loop
    if v_blob.stored and (
      exists(select from werkbank.artifacts a where a.sha256 = v_blob.sha256 and a.tenant = v_blob.tenant)
      or exists(select from werkbank.job_blobs j where j.sha256 = v_blob.sha256 and j.tenant = v_blob.tenant)
      -- The row as text covers a schedule's one job and its chain alike.
      or exists(select from werkbank.schedules s where s.tenant = v_blob.tenant and s::text ilike '%sha256:' || v_blob.sha256 || '%'))
    then
      update werkbank.blobs set check_at = v_now + interval '24 hours' where tenant = v_blob.tenant and id = v_blob.id;
    else
      delete from werkbank.blobs where tenant = v_blob.tenant and id = v_blob.id;
      v_removed := v_removed + 1;
    end if;
    exit when clock_timestamp() > v_stop_at;
  end loop;
  return v_removed;
end $$;
comment on function werkbank.remove_unused_blobs is
  'Internal. Looks at a batch of the blobs that are due, removes those that nothing refers to, and answers how many.';

create or replace function werkbank.note_s3_removal() returns trigger language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
  insert into werkbank.s3_removals (object, due_at) values (old.tenant || '/' || old.id, clock_timestamp()) on conflict do nothing;
  return null;
end $$;
comment on function werkbank.note_s3_removal is 'Internal. Leaves a deleted blob''s S3 object for a server to remove, however its row went.';

-- ==== sql/cancel.sql

create or replace function werkbank.cancel_job(p_tenant text, p_id text, p_now timestamptz) returns text language plpgsql
set search_path = pg_catalog, pg_temp set lock_timeout = '1s' set jit = off set plan_cache_mode = force_generic_plan
set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off
set enable_sort = off set enable_memoize = off
as $$
declare
  v_now timestamptz := coalesce(p_now, clock_timestamp());
  v_row tid;
  v_active boolean;
  v_asked_before boolean;
begin
  select l.ctid, l.state = 'active', l.cancel_requested into v_row, v_active, v_asked_before from werkbank.live_jobs l
  where l.tenant = p_tenant and l.id = p_id for update skip locked;
  if not found then
    return case
      when exists(select from werkbank.finished_jobs f where f.tenant = p_tenant and f.id = p_id) then 'final'
      when exists(select from werkbank.live_jobs l where l.tenant = p_tenant and l.id = p_id) then 'busy'
      else 'unknown'
    end;
  end if;

  update werkbank.live_jobs set cancel_requested = true, updated_at = v_now where ctid = v_row returning ctid into v_row;
  if not v_asked_before then
    perform werkbank.record_job_event(p_tenant, 'job.cancelled', p_id, jsonb_build_object('was_active', v_active));
  end if;
  if not v_active then
    perform werkbank.end_jobs(array[row(v_row, p_tenant, p_id, 'cancelled', null, null, null, null)::werkbank.ending], v_now);
  end if;
  return 'matched';
end $$;

create or replace function werkbank.cancel_when_free(p_tenant text, p_id text, p_now timestamptz) returns boolean language plpgsql as $$
begin
  perform from werkbank.live_jobs l where l.tenant = p_tenant and l.id = p_id for update;
  return found and werkbank.cancel_job(p_tenant, p_id, p_now) = 'matched';
end $$;
comment on function werkbank.cancel_when_free is 'Internal. As cancel_job, but waits for a locked row. False for a job that is final or unknown.';

create or replace function werkbank.cancel(tenant text, id text) returns boolean language plpgsql
security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
begin
  return werkbank.cancel_when_free(cancel.tenant, cancel.id, null);
end $$;

-- ==== sql/chains.sql

create or replace function werkbank.chain_holding(p_tenant text, p_key text) returns bigint language plpgsql stable as $$
begin
  return (select c.chain from werkbank.chain_keys c where c.tenant = p_tenant and c.concurrency_key = p_key);
end $$;
comment on function werkbank.chain_holding is 'Internal. The chain that holds a concurrency key, if any.';

create or replace function werkbank.jobs_of_chain(p_tenant text, p_chain bigint)
returns table (row_id tid, id text, state text, concurrency_key text) language sql stable as $$
  -- Only live_jobs_by_chain supplies this order, which keeps the planner off the other indexes.
  select l.ctid, l.id, l.state, l.concurrency_key from werkbank.live_jobs l
  where l.tenant = p_tenant and l.chain = p_chain order by l.seq
$$;
comment on function werkbank.jobs_of_chain is 'Internal. The keyed jobs of a chain that are not final.';

create or replace function werkbank.chain_links(p_tenant text, p_jobs werkbank.jobs[]) returns jsonb language plpgsql as $$
declare
  v_kept text[] := array(select id from unnest(p_jobs) where tenant = p_tenant and keep_key);
  v_later jsonb;
  v_inside jsonb;
begin
  -- The jobs that depend on one with keep_key. Those that one with keep_key depends on in turn are inside a chain.
  with recursive later (id) as (
    select unnest(v_kept) collate "C"
    union
    select n.job_id from later, werkbank.jobs_waiting_for(p_tenant, later.id) n
  )
  select jsonb_object_agg(id, true) into v_later from later;

  with recursive inside (id) as (
    select unnest(v_kept) collate "C"
    union
    select n.need_id from inside, werkbank.open_needs_of(p_tenant, inside.id) n where v_later ? n.need_id
  )
  select jsonb_object_agg(id, true) into v_inside from inside;

  return (
    with link (a, b) as (
      select job.id, n.need_id
      from jsonb_object_keys(v_inside) job (id), werkbank.open_needs_of(p_tenant, job.id) n where v_inside ? n.need_id
      union all
      select id, first_value(id) over (partition by concurrency_key order by seq)
      from unnest(p_jobs) where tenant = p_tenant and keep_key
    )
    select jsonb_object_agg(a, linked) from (
      select a, jsonb_agg(b) as linked from (select a, b from link union all select b, a from link) both_ways group by a
    ) grouped);
end $$;
comment on function werkbank.chain_links is
  'Internal. For each new job that is inside a chain, the ids of those that a need or a kept key ties it to.';

create or replace function werkbank.form_chains(p_tenant text, p_jobs werkbank.jobs[]) returns void language plpgsql as $$
declare
  v_links jsonb := werkbank.chain_links(p_tenant, p_jobs);
  v_first record;
  v_members text[];
  v_outside text[];
  v_member text;
begin
  for v_first in select id, seq from unnest(p_jobs) where tenant = p_tenant and keep_key order by seq loop
    continue when (select l.chain from werkbank.live_jobs l where l.tenant = p_tenant and l.id = v_first.id) is not null;
    with recursive member (id) as (
      select v_first.id collate "C"
      union
      select jsonb_array_elements_text(v_links -> member.id) from member
    )
    select array_agg(id) into v_members from member;

    v_outside := array(
      select distinct n.need_id from unnest(v_members) member (id), werkbank.open_needs_of(p_tenant, member.id) n
      where not v_links ? n.need_id and (
        select l.state = 'needs' or l.concurrency_key is not null from werkbank.live_jobs l
        where l.tenant = p_tenant and l.id = n.need_id));

    foreach v_member in array v_members loop
      update werkbank.live_jobs l set chain = v_first.seq
      where l.tenant = p_tenant and l.id = v_member and l.concurrency_key is not null;
      if found and cardinality(v_outside) > 0 then perform werkbank.wait_until_final(p_tenant, v_member, v_outside); end if;
    end loop;
  end loop;
end $$;
comment on function werkbank.form_chains is 'Internal. Groups the new jobs of one tenant into chains, each named by its first job''s seq.';

create or replace function werkbank.start_chain(p_row tid, p_now timestamptz) returns boolean language plpgsql as $$
declare
  v_job werkbank.live_jobs := (select l from werkbank.live_jobs l where l.ctid = p_row);
  v_keys text[] := array(select distinct concurrency_key from werkbank.jobs_of_chain(v_job.tenant, v_job.chain));
  v_in_the_way text[];
begin
  v_in_the_way := array(
    select other.id
    from unnest(v_keys) wanted (key), werkbank.jobs_of_chain(v_job.tenant, werkbank.chain_holding(v_job.tenant, wanted.key)) other
    where other.concurrency_key = wanted.key);
  if cardinality(v_in_the_way) > 0 then
    perform werkbank.wait_until_final(v_job.tenant, v_job.id, v_in_the_way);
    perform werkbank.free_key(v_job.tenant, v_job.concurrency_key, p_now);
    return false;
  end if;

  -- A row may be left of a chain whose last job has ended, and whose recheck has yet to run.
  insert into werkbank.chain_keys (tenant, concurrency_key, chain, first_job_id, held_since)
  select v_job.tenant, key, v_job.chain, v_job.id, p_now from unnest(v_keys) key
  on conflict on constraint chain_keys_pkey do update
  set (chain, first_job_id, held_since) = (excluded.chain, excluded.first_job_id, excluded.held_since);
  -- The chain's jobs with its other keys may be parked behind outsiders, or be ending unseen.
  insert into werkbank.rechecks (tenant, concurrency_key)
  select v_job.tenant, key from unnest(v_keys) key where key <> v_job.concurrency_key;
  return true;
end $$;
comment on function werkbank.start_chain is
  'Internal. Takes all the keys of a locked job''s chain. If another chain holds one, it makes the job wait for that chain, and says false.';

create or replace function werkbank.continue_chain(p_tenant text, p_key text, p_now timestamptz) returns void language plpgsql as $$
declare
  v_chain bigint;
  v_left record;
begin
  select c.chain into v_chain from werkbank.chain_keys c
  where c.tenant = p_tenant and c.concurrency_key = p_key for update skip locked;
  if found then
    select count(*) as jobs, array_agg(row_id) filter (where state = 'parked') as parked into v_left
    from werkbank.jobs_of_chain(p_tenant, v_chain) where concurrency_key = p_key;
    if v_left.jobs = 0 then
      delete from werkbank.chain_keys c where c.tenant = p_tenant and c.concurrency_key = p_key;
      perform werkbank.free_key(p_tenant, p_key, p_now);
      return;
    end if;
    if v_left.parked is null or werkbank.unpark(v_left.parked, p_now) then return; end if;
  end if;
  -- A row was locked.
  insert into werkbank.rechecks (tenant, concurrency_key) values (p_tenant, p_key);
end $$;
comment on function werkbank.continue_chain is
  'Internal. Lets in the next jobs of the chain that holds a key, or frees the key if the chain has none left.';

-- ==== sql/complete.sql

create or replace function werkbank.complete_batch(
  p_tenants text[], p_ids text[], p_tokens bytea[], p_statuses text[], p_errors text[], p_results jsonb[],
  p_may_retry boolean, p_now timestamptz)
returns json language plpgsql
set search_path = pg_catalog, pg_temp set lock_timeout = '1s' set jit = off set plan_cache_mode = force_generic_plan
set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off
set enable_sort = off set enable_memoize = off
as $$
declare
  v_now timestamptz := coalesce(p_now, clock_timestamp());
  v_endings werkbank.ending[];
  v_answers json;
begin
  select
    array_agg(row(held.row_id, item.tenant, item.id, item.status, item.error, item.result, item.token, held.due_again_at)::werkbank.ending)
      filter (where held.row_id is not null),
    json_agg(coalesce(held.ran, werkbank.lease_refusal(item.tenant, item.id, item.token)))
  into v_endings, v_answers
  from unnest(p_tenants, p_ids, p_tokens, p_statuses, p_errors, p_results) item (tenant, id, token, status, error, result)
  left join lateral (
    select l.ctid as row_id, concat_ws(' ', (1000 * date_part('epoch', v_now - l.leased_at))::bigint, l.type) as ran,
      case when item.status = 'failed' and p_may_retry then werkbank.due_again_at(l, 'failed', item.result, v_now) end as due_again_at
    from werkbank.live_jobs l
    where l.tenant = item.tenant and l.id = item.id and l.lease_token = item.token
    for update skip locked
  ) held on true;

  if v_endings is not null then perform werkbank.end_jobs(v_endings, v_now); end if;
  return coalesce(v_answers, '[]');
end $$;
comment on function werkbank.complete_batch is
  'Internal. Records the results of distinct leases. Answers, for each, a refusal, or the milliseconds that it ran and its type, as in "1200 dast".';

-- ==== sql/dedupe.sql

create or replace function werkbank.relink(p_job werkbank.jobs, p_ids jsonb) returns werkbank.jobs language plpgsql immutable as $$
declare
  v_input record;
begin
  p_job.needs := array(select coalesce(p_ids ->> id, id) from unnest(p_job.needs) id where p_ids -> id is distinct from 'null');
  p_job.after_jobs := nullif(
    array(select coalesce(p_ids ->> id, id) from unnest(p_job.after_jobs) id where p_ids -> id is distinct from 'null'), '{}');
  for v_input in
    select key, p_ids -> (value ->> 'job') as id from jsonb_each(p_job.details -> 'inputs')
    where p_ids ->> (value ->> 'job') is not null
  loop
    p_job.details := jsonb_set(p_job.details, array['inputs', v_input.key, 'job'], v_input.id);
  end loop;
  return p_job;
end $$;
comment on function werkbank.relink is
  'Internal. A job whose needs, after and inputs name other jobs. p_ids maps each old id to a new one, or to null to drop it.';

create or replace function werkbank.dedupe_key_of(p_job werkbank.jobs, p_only_own boolean) returns text language sql stable as $$
  select jsonb_build_array(p_job.dedupe -> 'key', p_job.preview, case when p_only_own then p_job.submitted_by end)::text
$$;
comment on function werkbank.dedupe_key_of is 'Internal. A job''s dedupe key, set apart for previews and for each submitter.';

create or replace function werkbank.insert_deduped_jobs(p_runs json, p_only_own boolean, p_now timestamptz) returns json language plpgsql
set search_path = pg_catalog, pg_temp set lock_timeout = '1s' set jit = off set plan_cache_mode = force_generic_plan
set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off
set enable_sort = off set enable_memoize = off
as $$
declare
  v_jobs werkbank.jobs[] := array(
    select werkbank.job_of(shared, id, target_id, concurrency_key, details) from werkbank.unpack_jobs(p_runs) order by place);
  v_job werkbank.jobs;
  v_key text;
  v_earlier record;
  -- By tenant, the ids of the jobs that are not stored, each with the id of the job that stands in for it.
  v_stand_ins jsonb := '{}';
  v_answers jsonb := '[]';
  v_skipped integer[] := '{}';
  v_replaced werkbank.dedupe_keys[] := '{}';
begin
  -- In one order, so that two batches cannot deadlock.
  insert into werkbank.dedupe_keys as d (tenant, key)
  select distinct j.tenant, werkbank.dedupe_key_of(j, p_only_own) from unnest(v_jobs) j where j.dedupe is not null order by 1, 2
  on conflict on constraint dedupe_keys_pkey do update set job_id = d.job_id;
  -- A new statement sees the jobs of whoever held these locks before. Those that have ended no longer count.
  for v_job in select * from unnest(v_jobs) j where j.dedupe is not null loop
    update werkbank.dedupe_keys d
    set job_id = (select l.id from werkbank.live_jobs l where l.tenant = d.tenant and l.id = d.job_id)
    where d.tenant = v_job.tenant and d.key = werkbank.dedupe_key_of(v_job, p_only_own);
  end loop;

  for i in 1 .. cardinality(v_jobs) loop
    v_job := v_jobs[i];
    -- An enqueue that is repeated with the same id must not replace its own job, or a newer one.
    continue when v_job.dedupe is null or exists(select from werkbank.jobs j where j.tenant = v_job.tenant and j.id = v_job.id);
    v_key := werkbank.dedupe_key_of(v_job, p_only_own);
    select d as row, d.job_id as id into v_earlier from werkbank.dedupe_keys d where d.tenant = v_job.tenant and d.key = v_key;
    continue when v_earlier.id = v_job.id;

    if v_earlier.id is not null and v_job.dedupe ->> 'keep' = 'first' then
      v_stand_ins := v_stand_ins || jsonb_build_object(v_job.tenant,
        coalesce(v_stand_ins -> v_job.tenant, '{}') || jsonb_build_object(v_job.id, v_earlier.id));
      v_answers := v_answers || jsonb_build_object('index', i - 1, 'conflict', false, 'id', v_earlier.id);
      v_skipped := v_skipped || i;
    else
      if v_earlier.id is not null then v_replaced := v_replaced || v_earlier.row; end if;
      update werkbank.dedupe_keys d set job_id = v_job.id where d.tenant = v_job.tenant and d.key = v_key;
    end if;
  end loop;

  -- Those of earlier batches go first, so that they leave their room under max_queued to the new jobs.
  perform werkbank.cancel_when_free(tenant, job_id, p_now) from unnest(v_replaced);
  v_answers := v_answers || werkbank.insert_jobs(
    (select coalesce(json_agg(werkbank.run_of(werkbank.relink(v_jobs[i], v_stand_ins -> v_jobs[i].tenant), i - 1)), '[]')
      from generate_subscripts(v_jobs, 1) i where i <> all(v_skipped)),
    cardinality(v_jobs), p_now)::jsonb;
  perform werkbank.cancel_when_free(tenant, job_id, p_now) from unnest(v_replaced);
  return v_answers;
end $$;
comment on function werkbank.insert_deduped_jobs is
  'Internal. As insert_jobs, for a batch in which a job has dedupe. A job that was not stored is listed with the id of the one that stands in.';

-- ==== sql/endings.sql

create or replace function werkbank.due_again_at(p_live werkbank.live_jobs, p_outcome text, p_result jsonb, p_now timestamptz)
returns timestamptz language plpgsql stable as $$
declare
  v_spent integer := p_live.attempts - p_live.releases;
begin
  return (
    select case
      when p_live.cancel_requested or p_outcome in ('succeeded', 'cancelled') then null
      when p_outcome = 'released' then p_live.due_at
      when v_spent >= j.max_attempts or p_result -> 'retry' = 'false' then null
      when p_outcome = 'lease_expired' then p_live.due_at
      when p_result ->> 'retry_after_secs' is not null
        then p_now + make_interval(secs => (p_result ->> 'retry_after_secs')::integer)
      -- Twelve doublings take any delay past the cap, and more could overflow.
      when j.retry_delay_secs is not null
        then p_now + make_interval(secs => least(j.retry_delay_secs * 2 ^ least(v_spent - 1, 12), 3600))
      when p_result -> 'retry' = 'true' then p_now
    end
    from werkbank.jobs j where j.tenant = p_live.tenant and j.id = p_live.id);
end $$;
comment on function werkbank.due_again_at is
  'Internal. When a job is due after an attempt with this outcome and result, or null if that ends the job.';

create or replace function werkbank.requeue_job(p_ending werkbank.ending, p_now timestamptz) returns void language plpgsql as $$
declare
  v_live werkbank.live_jobs;
begin
  insert into werkbank.earlier_attempts (tenant, job_id, attempt, runner_id, started_at, finished_at, outcome, completed_with, error, result)
  select l.tenant, l.id, l.attempts, l.runner_id, l.leased_at, p_now, p_ending.outcome, p_ending.completed_with, p_ending.error, p_ending.result
  from werkbank.live_jobs l where l.ctid = p_ending.row_id;

  update werkbank.live_jobs
  set state = 'ready', due_at = p_ending.due_again_at, ready_at = p_now, updated_at = p_now,
    releases = releases + (p_ending.outcome = 'released')::integer,
    runner_id = null, lease_token = null, lease_request = null, lease_place = null, leased_at = null,
    lease_expires_at = null, lease_ttl_secs = null, log_bytes = null, heartbeat_at = null, progress = null
  where ctid = p_ending.row_id
  returning * into v_live;

  perform werkbank.mark_lane(v_live.tenant, v_live.lane, v_live.id, v_live.due_at, p_now);
  if v_live.concurrency_key is not null then perform werkbank.free_key(v_live.tenant, v_live.concurrency_key, p_now); end if;
  perform pg_notify('werkbank', '') from werkbank.tenants t where t.tenant = v_live.tenant and t.max_active is not null;
end $$;

create or replace function werkbank.finish_jobs(p_endings werkbank.ending[], p_now timestamptz,
  out finished bigint, out limited boolean, out may_be_needed boolean) language plpgsql as $$
declare
  v_waiters werkbank.live_jobs[];
  v_has_events boolean;
  v_tenants text[] := '{}';
  v_keys text[] := '{}';
  v_live werkbank.live_jobs;
begin
  with gone as (
    delete from werkbank.live_jobs l using unnest(p_endings) e
    where l.ctid = e.row_id and e.due_again_at is null
    returning l.tenant, l.id, l.runner_id, l.cancel_requested, l.attempts, l.leased_at, l.heartbeat_at, l.progress,
      l.created_at, l.seq,
      case when l.state = 'active' then e.outcome end as outcome, e.error, e.result, e.completed_with,
      case e.outcome when 'timeout' then 'failed' when 'lease_expired' then 'expired' else e.outcome end as status,
      case when l.state = 'needs' or l.concurrency_key is not null then l end as waiter
  ), stored as (
    insert into werkbank.finished_jobs (tenant, id, status, outcome, runner_id, cancel_requested, attempts, finished_at,
      started_at, heartbeat_at, completed_with, error, progress, result, created_at, seq)
    select tenant, id, status, outcome, runner_id, cancel_requested, attempts, p_now,
      leased_at, heartbeat_at, completed_with, error, progress, result, created_at, seq
    from gone
  ), totals as (
    select tenant, status, count(*) as jobs, min(id) as first_id, max(id) as last_id from gone group by tenant, status
  ), counted as (
    insert into werkbank.new_throughput (tenant, minute, status, jobs)
    select tenant, date_bin('1 minute', p_now, 'epoch'), status, jobs from totals
  )
  select coalesce(sum(c.jobs), 0),
    bool_or((select t.max_active is not null from werkbank.tenants t where t.tenant = c.tenant)),
    -- One probe for the whole range of ids spares most batches a probe for each job.
    bool_or((select true from werkbank.open_needs n
      where n.tenant = c.tenant and n.need_id between c.first_id and c.last_id order by n.need_id, n.job_id limit 1)),
    bool_or(c.status in ('failed', 'expired')
      or (select true from werkbank.webhooks w where w.tenant = c.tenant and 'job.ended' = any(w.types) limit 1)),
    array(select waiter from gone where (waiter).id is not null)
  into finished, limited, may_be_needed, v_has_events, v_waiters from totals c;
  if v_has_events then perform werkbank.record_endings(p_endings, p_now); end if;

  foreach v_live in array v_waiters loop
    if v_live.state = 'needs' then
      delete from werkbank.open_needs
      where ctid = any(array(select row_id from werkbank.open_needs_of(v_live.tenant, v_live.id)));
    end if;
    if v_live.chain is not null or v_live.state in ('active', 'ready') then
      v_tenants := v_tenants || v_live.tenant;
      v_keys := v_keys || v_live.concurrency_key;
    end if;
    if v_live.chain is not null and v_live.state <> 'active' then
      -- Its chain may be starting at this moment, and take the key for a job that it still sees.
      insert into werkbank.rechecks (tenant, concurrency_key) values (v_live.tenant, v_live.concurrency_key);
    end if;
  end loop;
  if cardinality(v_keys) > 0 then perform werkbank.free_keys(v_tenants, v_keys, p_now); end if;
end $$;
comment on function werkbank.finish_jobs is
  'Internal. Moves the jobs whose endings are final to finished_jobs, and says whether a tenant of theirs has a max_active, and whether a job may be waiting for one of them.';

create or replace function werkbank.end_jobs(p_endings werkbank.ending[], p_now timestamptz, p_budget integer default 1000)
returns void language plpgsql as $$
declare
  v_ended record;
  v_moved record := werkbank.finish_jobs(p_endings, p_now);
begin
  if v_moved.finished < cardinality(p_endings) then
    perform werkbank.requeue_job(e, p_now) from unnest(p_endings) e where e.due_again_at is not null;
  end if;
  if v_moved.limited then perform pg_notify('werkbank', ''); end if;

  if current_setting('transaction_isolation') <> 'read committed' then
    -- This transaction's snapshot may be too old to show who waits.
    insert into werkbank.rechecks (tenant, job_id) select tenant, id from unnest(p_endings);
  elsif v_moved.may_be_needed then
    for v_ended in
      select e.tenant, array_agg(e.id) as ids from unnest(p_endings) e
      cross join lateral (select from werkbank.jobs_waiting_for(e.tenant, e.id) limit 1) waiting
      where e.due_again_at is null group by e.tenant
    loop
      p_budget := werkbank.settle_needs(v_ended.tenant, v_ended.ids, p_budget, p_now);
    end loop;
  end if;
end $$;
comment on function werkbank.end_jobs is
  'Internal. Requeues or finishes locked jobs, and settles up to p_budget jobs that waited for them. The rest is left in rechecks.';

-- ==== sql/enqueue-in-sql.sql

create or replace function werkbank.read_job(job jsonb) returns werkbank.jobs language plpgsql as $$
declare
  v_job werkbank.jobs;
  v_given jsonb;
begin
  perform werkbank.check_job_keys(job);
  -- Null means absent.
  select jsonb_object_agg(key, value) into v_given from jsonb_each(job - '{inputs, params, runtime, collect}'::text[])
  where value <> 'null';

  v_job.id := coalesce(werkbank.read_key(v_given -> 'id', 'id'), werkbank.new_job_id());
  v_job.tenant := v_given ->> 'tenant';
  if jsonb_typeof(v_given -> 'tenant') <> 'string' or v_job.tenant !~ '^[A-Za-z0-9_-]{1,200}$' then
    perform werkbank.refuse('tenant', 'must be 1 to 200 letters, digits, - or _');
  end if;
  v_job.type := werkbank.read_word(v_given -> 'type', 'type', 'plc-provision|qemu-boot|dast|pentest|x-[a-z0-9][a-z0-9_-]{0,197}',
    'must be plc-provision, qemu-boot, dast, pentest or x-<your-own-slug>');
  v_job.target_id := werkbank.read_key(v_given -> 'target_id', 'target_id');
  v_job.scope := coalesce(werkbank.read_key(v_given -> 'scope', 'scope'), v_job.type);
  v_job.executor := coalesce(
    werkbank.read_word(v_given -> 'executor', 'executor', 'shell|docker|k8s', 'must be shell, docker or k8s'), 'docker');
  v_job.labels := werkbank.read_keys(v_given -> 'labels', 'labels', 32);
  v_job.timeout_secs := coalesce(werkbank.read_integer(v_given -> 'timeout_secs', 'timeout_secs', 1, 604800), 3600);
  v_job.max_attempts := coalesce(werkbank.read_integer(v_given -> 'max_attempts', 'max_attempts', 1, 1000000), 3);
  v_job.priority := coalesce(werkbank.read_integer(v_given -> 'priority', 'priority', -100, 100), 0);
  v_job.run_at := werkbank.read_time(v_given -> 'run_at', 'run_at');
  v_job.retry_delay_secs := werkbank.read_integer(v_given -> 'retry_delay_secs', 'retry_delay_secs', 0, 604800);
  v_job.concurrency_key := werkbank.read_key(v_given -> 'concurrency_key', 'concurrency_key');
  v_job.needs := werkbank.read_keys(v_given -> 'needs', 'needs', 1000);
  v_job.after_jobs := nullif(werkbank.read_keys(v_given -> 'after', 'after', 1000), '{}');
  v_job.step := werkbank.read_key(v_given -> 'step', 'step');
  v_job.keep_key := werkbank.read_flag(v_given -> 'keep_key', 'keep_key');
  v_job.dedupe := werkbank.read_dedupe(v_given -> 'dedupe');
  v_job.preview := werkbank.read_flag(v_given -> 'preview', 'preview');
  v_job.revision := werkbank.read_key(v_given -> 'revision', 'revision');
  v_job.details := werkbank.read_details(job);

  if v_job.keep_key and v_job.concurrency_key is null then perform werkbank.refuse('keep_key', 'needs a concurrency_key'); end if;
  if v_job.step = any(v_job.needs) then perform werkbank.refuse('needs', 'a step cannot wait for itself'); end if;
  if v_job.step = any(v_job.after_jobs) then perform werkbank.refuse('after', 'a step cannot wait for itself'); end if;
  perform werkbank.refuse(format('inputs.%s.job', key), 'must be in needs or after') from jsonb_each(v_job.details -> 'inputs')
  where value ->> 'job' <> all(v_job.needs || v_job.after_jobs) and value ->> 'job' is not null;
  return v_job;
end $$;
comment on function werkbank.read_job is 'Internal. Checks a job that is given as in the API, and fills in its defaults.';

create or replace function werkbank.store_jobs(p_jobs werkbank.jobs[]) returns json language plpgsql as $$
declare
  v_runs json := (select json_agg(werkbank.run_of(p_jobs[i], i - 1)) from generate_subscripts(p_jobs, 1) i);
begin
  if exists(select from unnest(p_jobs) where dedupe is not null) then
    return werkbank.insert_deduped_jobs(v_runs, false, null);
  end if;
  return werkbank.insert_jobs(v_runs, cardinality(p_jobs), null);
end $$;
comment on function werkbank.store_jobs is 'Internal. Stores checked jobs, and answers as insert_jobs does.';

create or replace function werkbank.enqueue_batch(p_jobs jsonb, p_trace jsonb) returns json language plpgsql
security definer set search_path = pg_catalog, pg_temp set standard_conforming_strings = on set extra_float_digits = 1 as $$
declare
  v_job werkbank.jobs;
  v_jobs werkbank.jobs[] := '{}';
begin
  if jsonb_array_length(p_jobs) > 5000 then perform werkbank.refuse('jobs', 'must have at most 5000 items'); end if;
  for i in 0 .. jsonb_array_length(p_jobs) - 1 loop
    v_job := werkbank.read_job(p_jobs -> i);
    if jsonb_typeof(p_trace -> 'traceparent') = 'string' and octet_length(p_trace::text) < 2000 then v_job.trace := p_trace; end if;
    v_jobs := v_jobs || v_job;
  end loop;
  return werkbank.store_jobs(v_jobs);
end $$;
comment on function werkbank.enqueue_batch is
  'Internal. Checks and stores jobs, and answers as insert_jobs does. createQueue calls it for a user who may only enqueue.';

create or replace function werkbank.enqueue(job jsonb) returns text language plpgsql
security definer set search_path = pg_catalog, pg_temp set standard_conforming_strings = on set extra_float_digits = 1 as $$
declare
  v_job werkbank.jobs := werkbank.read_job(job);
  v_existing json := werkbank.store_jobs(array[v_job]) -> 0;
begin
  if (v_existing ->> 'conflict')::boolean then
    raise warning 'id: job "%" exists with different content, and was left as it is', v_job.id;
  end if;
  return coalesce(v_existing ->> 'id', v_job.id);
end $$;
comment on function werkbank.enqueue is
  'Queues a job, given as in the API but always with its tenant, and returns its id. An id that exists changes nothing, and with dedupe the id may be an earlier job''s. Commits or rolls back with the caller''s transaction. A bad field raises SQLSTATE WB400, an unknown tenant WB404, a full queue WB429.';

-- ==== sql/enqueue.sql

create or replace function werkbank.unpack_jobs(p_runs json)
returns table (place integer, id text, target_id text, concurrency_key text, details jsonb, shared werkbank.jobs)
language sql stable as $$
  select (lists.after + job.nth)::integer, job.id, job.target_id, job.concurrency_key, job.details, shared
  from json_array_elements(p_runs) run,
    json_populate_record(null::werkbank.jobs, run) shared,
    json_to_record(run) lists (after integer, ids text[], target_ids text[], concurrency_keys text[], all_details jsonb[]),
    unnest(lists.ids, lists.target_ids, lists.concurrency_keys, lists.all_details)
      with ordinality job (id, target_id, concurrency_key, details, nth)
$$;
comment on function werkbank.unpack_jobs is 'Internal. The jobs of a batch, each with its place in it from 1, and the columns that its run shares.';

create or replace function werkbank.run_of(p_job werkbank.jobs, p_after integer) returns jsonb language sql stable as $$
  select to_jsonb(p_job) - 'details' || jsonb_build_object('after', p_after, 'ids', array[p_job.id],
    'target_ids', array[p_job.target_id], 'concurrency_keys', array[p_job.concurrency_key], 'all_details', array[p_job.details])
$$;
comment on function werkbank.run_of is 'Internal. A run of one job, which has p_after jobs before it in its batch.';

create or replace function werkbank.job_of(p_shared werkbank.jobs, p_id text, p_target_id text, p_key text, p_details jsonb)
returns werkbank.jobs language plpgsql immutable as $$
begin
  p_shared.id := p_id;
  p_shared.target_id := p_target_id;
  p_shared.concurrency_key := p_key;
  p_shared.details := p_details;
  return p_shared;
end $$;
comment on function werkbank.job_of is 'Internal. A row of unpack_jobs as a row of jobs.';

create or replace function werkbank.features_of(p_preview boolean, p_details jsonb) returns text[] language sql immutable as $$
  select nullif(array_remove(array[
    case when p_details @? 'lax $.collect.artifacts'
      or p_details @? 'lax $.inputs.* ? (exists(@.git) || exists(@.job) || exists(@.unpack))' then 'files' end,
    case when p_preview then 'previews' end
  ], null), '{}')
$$;
comment on function werkbank.features_of is 'Internal. What a server and runner must understand to run a job. Null for nothing special.';

create or replace function werkbank.existing_jobs(p_runs json, p_base bigint) returns json language plpgsql as $$
declare
  -- What says nothing of the work that a job asks for.
  c_incidental constant text[] := '{seq, created_at, retry_of, submitted_by, trace, features}';
begin
  return (
    select coalesce(json_agg(json_build_object('index', given.place - 1, 'conflict', to_jsonb(stored) - c_incidental
      <> to_jsonb(werkbank.job_of(given.shared, given.id, given.target_id, given.concurrency_key, given.details)) - c_incidental)), '[]')
    from werkbank.unpack_jobs(p_runs) given
    cross join lateral (
      select * from werkbank.jobs j where j.tenant = (given.shared).tenant and j.id = given.id limit 1
    ) stored
    where stored.seq <> p_base + given.place);
end $$;
comment on function werkbank.existing_jobs is 'Internal. The jobs of a batch that were there before it, and whether each differs.';

create or replace function werkbank.check_room(p_tenant text) returns void language plpgsql as $$
declare
  v_max integer;
begin
  select t.max_queued into v_max from werkbank.tenants t where t.tenant = p_tenant;
  if not found then raise exception 'tenant: "%" does not exist', p_tenant using errcode = 'WB404'; end if;
  if v_max is null then return; end if;

  -- One enqueue at a time, or each would count without the other's jobs.
  perform pg_advisory_xact_lock(hashtext('werkbank.max_queued'), hashtext(p_tenant));
  perform from werkbank.live_jobs l where l.tenant = p_tenant and l.leased_at is null
  order by l.created_at, l.seq offset v_max limit 1;
  if found then
    raise exception 'tenant: "%" may have at most % queued jobs (max_queued), so nothing was stored', p_tenant, v_max
    using errcode = 'WB429';
  end if;
end $$;
comment on function werkbank.check_room is 'Internal. Refuses the jobs just added if their tenant is gone, or has more queued than max_queued.';

create or replace function werkbank.link_jobs(p_jobs werkbank.jobs[], p_batch_size integer, p_now timestamptz)
returns void language plpgsql as $$
begin
  perform werkbank.link_needs(j, case when p_batch_size > 1 then format('jobs[%s].', j.seq % 8192 - 1) else '' end)
  from unnest(p_jobs) j;
  perform werkbank.form_chains(tenant, p_jobs) from (select distinct tenant from unnest(p_jobs) where keep_key) chained;
  perform werkbank.watch_needs(p_jobs, p_now);
end $$;
comment on function werkbank.link_jobs is 'Internal. Ties new jobs to those that they wait for, and to their chains.';

create or replace function werkbank.insert_jobs(p_runs json, p_size integer, p_now timestamptz) returns json language plpgsql
set search_path = pg_catalog, pg_temp set lock_timeout = '1s' set jit = off set plan_cache_mode = force_generic_plan
set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off
set enable_sort = off set enable_memoize = off
as $$
declare
  v_now timestamptz := coalesce(p_now, clock_timestamp());
  v_base bigint := nextval('werkbank.enqueue_batches') * 8192;
  v_lane record;
  v_created integer := 0;
  v_checked text;
  v_linked werkbank.jobs[] := '{}';
begin
  for v_lane in
    with created as (
      insert into werkbank.jobs as j (seq, created_at, id, target_id, concurrency_key, details, features,
        tenant, type, scope, executor, labels, timeout_secs, max_attempts, priority, run_at, retry_delay_secs,
        needs, after_jobs, step, keep_key, dedupe, preview, revision, retry_of, submitted_by, trace)
      select v_base + place, v_now, id, target_id, concurrency_key, details,
        case when details is not null or (s).preview then werkbank.features_of((s).preview, details) end,
        (s).tenant, (s).type, (s).scope, (s).executor, (s).labels, (s).timeout_secs, (s).max_attempts, (s).priority,
        (s).run_at, (s).retry_delay_secs, (s).needs, (s).after_jobs, (s).step, (s).keep_key, (s).dedupe, (s).preview,
        (s).revision, (s).retry_of, (s).submitted_by, (s).trace
      from werkbank.unpack_jobs(p_runs) given (place, id, target_id, concurrency_key, details, s)
      -- One order for all, so that two batches with the same ids cannot deadlock.
      order by (s).tenant collate "C", id collate "C", place
      on conflict on constraint jobs_pkey do nothing
      returning j.tenant, j.id, j.executor, j.type, j.timeout_secs, j.concurrency_key, j.seq, werkbank.lane_of(j) as lane,
        greatest(j.run_at, v_now) as due_at, coalesce(octet_length(j.details::text), 0) as details_bytes,
        j.needs <> '{}' or j.after_jobs is not null as waits, j.keep_key,
        case when j.needs <> '{}' or j.after_jobs is not null or j.keep_key then j end as linked
    ), placed as (
      select *, case when waits then 'needs' else 'ready' end as state
      from created where concurrency_key is null or waits or keep_key
      union all
      select *, case when row_number() over same_key = 1 then 'ready' else 'parked' end
      from created where concurrency_key is not null and not waits and keep_key is null
      window same_key as (partition by tenant, concurrency_key, lane order by due_at, seq)
    ), live as (
      insert into werkbank.live_jobs (tenant, id, state, executor, lane, due_at, seq, created_at, updated_at, attempts,
        releases, details_bytes, cancel_requested, concurrency_key, type, timeout_secs)
      select tenant, id, state, executor, lane, due_at, seq, v_now, v_now, 0, 0, details_bytes, false, concurrency_key,
        type, timeout_secs
      from placed
    )
    select tenant, lane, count(*) as jobs, min(id) as job_id, min(due_at) filter (where not waits) as due_at,
      array_agg(distinct concurrency_key) filter (where concurrency_key is not null and not waits) as keys,
      array_agg(linked) filter (where waits or keep_key) as linked
    from created group by tenant, lane order by tenant
  loop
    if v_lane.tenant is distinct from v_checked then perform werkbank.check_room(v_lane.tenant); end if;
    v_checked := v_lane.tenant;
    v_created := v_created + v_lane.jobs;
    v_linked := v_linked || v_lane.linked;
    if v_lane.due_at is not null then
      perform werkbank.mark_lane(v_lane.tenant, v_lane.lane, v_lane.job_id, v_lane.due_at, v_now);
    end if;
    -- From an old snapshot, locking a row that has changed would fail the caller's transaction. A lease parks them then.
    if v_lane.keys is not null and current_setting('transaction_isolation') = 'read committed' then
      perform werkbank.park_if_held(v_lane.tenant, key) from unnest(v_lane.keys) key;
    end if;
  end loop;

  if cardinality(v_linked) > 0 then perform werkbank.link_jobs(v_linked, p_size, v_now); end if;
  return case when v_created = p_size then '[]' else werkbank.existing_jobs(p_runs, v_base) end;
end $$;
comment on function werkbank.insert_jobs is
  'Internal. Stores up to 8191 checked jobs, given as runs, and lists those that existed already.';

create or replace function werkbank.insert_ended_job(p_tenant text, p_job jsonb, p_result jsonb, p_now timestamptz)
returns text language plpgsql as $$
declare
  v_now timestamptz := coalesce(p_now, clock_timestamp());
  v_job werkbank.jobs := jsonb_populate_record(null::werkbank.jobs, p_job);
begin
  perform from werkbank.tenants t where t.tenant = p_tenant;
  if not found then raise exception 'tenant: "%" does not exist', p_tenant using errcode = 'WB404'; end if;

  insert into werkbank.jobs (tenant, id, type, target_id, scope, executor, labels, timeout_secs, max_attempts, priority,
    needs, preview, revision, submitted_by, seq, created_at)
  values (p_tenant, coalesce(v_job.id, werkbank.new_job_id()), v_job.type, v_job.target_id, v_job.scope, 'shell', '{}', 3600, 1, 0,
    '{}', nullif(v_job.preview, false), v_job.revision, v_job.submitted_by, nextval('werkbank.enqueue_batches') * 8192 + 1, v_now)
  returning * into v_job;
  insert into werkbank.finished_jobs (tenant, id, status, outcome, runner_id, cancel_requested, attempts, started_at,
    finished_at, result, created_at, seq)
  values (p_tenant, v_job.id, 'succeeded', 'succeeded', 'import', false, 1, v_now, v_now, p_result, v_now, v_job.seq);
  return v_job.id;
end $$;
comment on function werkbank.insert_ended_job is
  'Internal. Stores a job that no runner ran, as one that has succeeded with this result. Returns its id.';

-- ==== sql/events-feed.sql

create or replace function werkbank.publish_events(p_limit integer) returns integer language plpgsql
set search_path = pg_catalog, pg_temp set lock_timeout = '1s' set jit = off set plan_cache_mode = force_generic_plan
set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off
set enable_sort = off set enable_memoize = off
as $$
declare
  c_worst_first constant text[] := '{critical, high, medium, low, info}';
  v_published integer;
begin
  if not exists(select from werkbank.event_log where place is null) then return 0; end if;
  perform pg_advisory_xact_lock(hashtext('werkbank.events'), 0);

  with placed as materialized (
    select row_id, nextval('werkbank.event_places') as place
    from (select ctid as row_id from werkbank.event_log where place is null order by id limit p_limit for update skip locked) waiting
  ), published as (
    update werkbank.event_log e set place = placed.place from placed where e.ctid = placed.row_id
    returning e.id, e.tenant, e.at, e.type, e.data -> 'severities' as severities
  ), owed as (
    insert into werkbank.webhook_deliveries (tenant, webhook_id, event_id, attempts, due_at)
    select e.tenant, w.id, e.id, 0, e.at
    from published e
    -- OFFSET 0 keeps this a look-up by tenant, whatever the statistics say.
    cross join lateral (select id, types, min_severity, created_at from werkbank.webhooks where tenant = e.tenant offset 0) w
    where e.type = any(w.types) and w.created_at <= e.at
      and (w.min_severity is null or e.severities is null
        or e.severities ?| c_worst_first[:array_position(c_worst_first, w.min_severity)])
  )
  select count(*) into v_published from published;
  return v_published;
end $$;
comment on function werkbank.publish_events is
  'Internal. Gives a batch of committed events their places in the feed, and queues them for their webhooks. Says how many.';

create or replace function werkbank.remove_old_events(p_days integer, p_limit integer, p_now timestamptz) returns integer language plpgsql
set search_path = pg_catalog, pg_temp set lock_timeout = '1s' set jit = off set plan_cache_mode = force_generic_plan
set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off
set enable_sort = off set enable_memoize = off
as $$
declare
  v_cutoff timestamptz := coalesce(p_now, clock_timestamp()) - make_interval(hours => 24 * p_days);
  v_ids bigint[] := array(select id from werkbank.event_log where at < v_cutoff order by at limit p_limit for update skip locked);
begin
  delete from werkbank.webhook_deliveries where event_id = any(v_ids);
  delete from werkbank.event_log where id = any(v_ids);
  return cardinality(v_ids);
end $$;
comment on function werkbank.remove_old_events is
  'Internal. Removes a batch of the events that are older than so many days, delivered or not. Says how many.';

-- ==== sql/events-jobs.sql

create or replace function werkbank.record_job_event(p_tenant text, p_type text, p_id text, p_data jsonb) returns void language plpgsql
set enable_seqscan = off as $$
begin
  perform werkbank.record_event(p_tenant, p_type, p_id, jsonb_build_object('type', j.type, 'target_id', j.target_id) || p_data)
  from werkbank.jobs j where j.tenant = p_tenant and j.id = p_id;
end $$;
comment on function werkbank.record_job_event is 'Internal. Records an event about a job, with its type and target.';

create or replace function werkbank.record_endings(p_endings werkbank.ending[], p_now timestamptz) returns void language plpgsql as $$
declare
  v_ending werkbank.ending;
  v_data jsonb;
begin
  foreach v_ending in array p_endings loop
    -- Without the error, which is a handler's own text and may hold anything.
    select jsonb_build_object('status', f.status, 'attempts', f.attempts) into v_data
    from werkbank.finished_jobs f where f.tenant = v_ending.tenant and f.id = v_ending.id;
    continue when not found;
    if v_data ->> 'status' in ('failed', 'expired') then
      perform werkbank.record_job_event(v_ending.tenant, 'job.failed', v_ending.id, v_data);
      perform werkbank.note_failed_scan(v_ending.tenant, v_ending.id, p_now);
    end if;
    if exists(select from werkbank.webhooks w where w.tenant = v_ending.tenant and 'job.ended' = any(w.types)) then
      perform werkbank.record_job_event(v_ending.tenant, 'job.ended', v_ending.id, v_data);
    end if;
  end loop;
end $$;
comment on function werkbank.record_endings is
  'Internal. Of the endings that were final, records each failure, also for its target, and each one whose tenant has a webhook for job.ended.';

create or replace function werkbank.on_job_retried() returns trigger language plpgsql as $$
begin
  perform werkbank.record_job_event(new.tenant, 'job.retried', new.retry_of, jsonb_build_object('new_job_id', new.id));
  return null;
end $$;
comment on function werkbank.on_job_retried is 'Internal. Records that someone retried a job.';

-- ==== sql/events-triggers.sql

create or replace function werkbank.changed_fields(p_old jsonb, p_new jsonb) returns jsonb language sql immutable as $$
  select coalesce(jsonb_object_agg(key, value), '{}') from jsonb_each(p_new) where value is distinct from p_old -> key
$$;
comment on function werkbank.changed_fields is 'Internal. The fields of a row that an update changed, with their new values.';

create or replace function werkbank.on_tenant_written() returns trigger language plpgsql
security definer set search_path = pg_catalog, pg_temp as $$
declare
  v_changes jsonb := werkbank.changed_fields(to_jsonb(old), to_jsonb(new)) - '{tenant, created_at}'::text[];
begin
  if tg_op = 'INSERT' then
    perform werkbank.record_event(new.tenant, 'tenant.created', new.tenant, v_changes);
    return null;
  end if;
  if new.tenant <> old.tenant then
    raise exception 'tenant: "%" cannot be renamed, since its data and tokens would keep the old name', old.tenant using errcode = 'WB409';
  end if;
  if new.paused <> old.paused then
    perform werkbank.record_event(new.tenant, case when new.paused then 'tenant.paused' else 'tenant.resumed' end, new.tenant);
  end if;
  if v_changes - 'paused' <> '{}' then
    perform werkbank.record_event(new.tenant, 'tenant.updated', new.tenant, v_changes - 'paused');
  end if;
  -- A resumed tenant or a raised limit may free jobs.
  perform pg_notify('werkbank', '');
  return null;
end $$;
comment on function werkbank.on_tenant_written is 'Internal. Records the creation or change of a tenant, and wakes runners.';

create or replace function werkbank.on_token_written() returns trigger language plpgsql
security definer set search_path = pg_catalog, pg_temp as $$
begin
  if tg_op = 'UPDATE' and (old.revoked_at is not null or new.revoked_at is null) then return null; end if;
  -- One event for each tenant that the token names, so that none learns of the others. A token that names none gets one.
  perform werkbank.record_event(named.tenant, case tg_op when 'INSERT' then 'token.created' else 'token.revoked' end, new.id,
    jsonb_build_object('name', new.name, 'role', new.role, 'previews_only', new.previews_only, 'expires_at', new.expires_at))
  from unnest(coalesce(nullif(new.tenants, '{}'), '{null}')) named (tenant);
  return null;
end $$;
comment on function werkbank.on_token_written is 'Internal. Records that a token was issued or revoked.';

create or replace function werkbank.on_schedule_written() returns trigger language plpgsql
security definer set search_path = pg_catalog, pg_temp as $$
declare
  v_timing jsonb := jsonb_build_object('cron', new.cron, 'timezone', new.timezone);
  -- Names only, since a job may hold secrets.
  v_changed text[] := array(
    select field from jsonb_object_keys(werkbank.changed_fields(to_jsonb(old), to_jsonb(new))) field
    where field in ('cron', 'timezone', 'overlap', 'job', 'jobs') order by field);
begin
  if tg_op = 'INSERT' then
    perform werkbank.record_event(new.tenant, 'schedule.created', new.name, v_timing || jsonb_build_object('paused', new.paused));
  elsif tg_op = 'DELETE' then
    perform werkbank.record_event(old.tenant, 'schedule.deleted', old.name);
  else
    if v_changed <> '{}' then
      perform werkbank.record_event(new.tenant, 'schedule.updated', new.name, v_timing || jsonb_build_object('changed', v_changed));
    end if;
    if new.paused <> old.paused then
      perform werkbank.record_event(new.tenant, case when new.paused then 'schedule.paused' else 'schedule.resumed' end, new.name);
    end if;
  end if;
  return null;
end $$;
comment on function werkbank.on_schedule_written is 'Internal. Records a change to a schedule. Putting the same one again is none.';

-- ==== sql/events.sql

create or replace function werkbank.record_event(p_tenant text, p_type text, p_subject text, p_data jsonb default '{}')
returns void language plpgsql as $$
declare
  v_actor jsonb;
begin
  -- A server names its caller in this setting. Any user can set it, so it counts only from one who could write any event.
  if has_table_privilege(session_user, 'werkbank.event_log', 'insert') then
    v_actor := nullif(current_setting('werkbank.actor', true), '');
  end if;
  insert into werkbank.event_log (tenant, type, actor, actor_id, subject, data)
  values (p_tenant, p_type, coalesce(v_actor ->> 'name', session_user::text),
    coalesce(v_actor ->> 'id', 'database:' || session_user), p_subject, coalesce(p_data, '{}'));
end $$;
comment on function werkbank.record_event is
  'Internal. Records an event, whose actor is the credential that a server named, or else the database user.';

create or replace function werkbank.record_findings_event(p_tenant text, p_type text, p_job_id text, p_target_id text, p_findings jsonb)
returns void language plpgsql as $$
declare
  c_worst_first constant text[] := '{critical, high, medium, low, info}';
begin
  if coalesce(jsonb_array_length(p_findings), 0) = 0 then return; end if;
  perform werkbank.record_event(p_tenant, p_type, p_job_id, jsonb_build_object(
    'target_id', p_target_id,
    'count', jsonb_array_length(p_findings),
    'severities', (
      select jsonb_object_agg(severity, findings)
      from (select f ->> 'severity' as severity, count(*) as findings from jsonb_array_elements(p_findings) f group by 1) counted),
    'findings', to_jsonb(array(
      select f || jsonb_build_object('title', left(f ->> 'title', 200))
      from jsonb_array_elements(p_findings) with ordinality listed (f, nth)
      order by array_position(c_worst_first, f ->> 'severity'), nth limit 20))));
end $$;
comment on function werkbank.record_findings_event is
  'Internal. Records one event for all that a job found or fixed: how many of each severity, and the worst 20.';

create or replace function werkbank.event_json(p_event werkbank.event_log) returns json language sql stable as $$
  select json_build_object('id', p_event.id::text, 'tenant', p_event.tenant,
    'at', to_char(p_event.at at time zone 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.MS"Z"'), 'type', p_event.type,
    'actor', p_event.actor, 'actor_id', p_event.actor_id, 'subject', p_event.subject, 'data', p_event.data)
$$;
comment on function werkbank.event_json is 'Internal. An event as the API and webhooks show it.';

create or replace function werkbank.refuse_event_change() returns trigger language plpgsql as $$
begin
  raise exception 'an event cannot be changed' using errcode = 'WB409';
end $$;
comment on function werkbank.refuse_event_change is 'Internal. Keeps the record of events append-only.';

-- ==== sql/findings-import.sql

create or replace function werkbank.import_scan(
  p_tenant text, p_job jsonb, p_status text, p_error text, p_result jsonb, p_artifacts json,
  p_version uuid, p_claimant text, p_matched werkbank.matched_scan, p_now timestamptz)
returns json language plpgsql
set search_path = pg_catalog, pg_temp set lock_timeout = '1s' set jit = off set plan_cache_mode = force_generic_plan
set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off
set enable_memoize = off
as $$
declare
  v_target_id text := p_job ->> 'target_id';
  v_is_preview boolean := p_job -> 'preview' = 'true';
  v_now timestamptz;
  v_id text;
  v_kept integer;
begin
  if not v_is_preview then
    if not werkbank.claim_target(p_tenant, v_target_id, p_version, p_claimant) then return to_json('target_busy'::text); end if;
  end if;

  v_now := coalesce(p_now, clock_timestamp());
  v_id := werkbank.insert_ended_job(p_tenant, p_job, p_result, v_now);
  if p_status <> 'succeeded' then
    update werkbank.finished_jobs set status = p_status, outcome = p_status, error = p_error where tenant = p_tenant and id = v_id;
  end if;

  -- The lock keeps retention from removing an upload before this transaction's reference to it can be seen.
  insert into werkbank.artifacts (tenant, job_id, attempt, path, sha256, size)
  select p_tenant, v_id, 1, given.path, blob.sha256, blob.size
  from json_to_recordset(p_artifacts) given (path text, upload uuid)
  cross join lateral (
    select b.sha256, b.size from werkbank.blobs b where b.tenant = p_tenant and b.id = given.upload and b.stored for key share) blob;
  get diagnostics v_kept = row_count;
  if v_kept < json_array_length(p_artifacts) then
    raise exception 'artifacts: an upload is unknown to this tenant, or is more than a day old' using errcode = 'WB404';
  end if;

  perform werkbank.record_event(p_tenant, 'findings.imported', v_id, jsonb_build_object('target_id', v_target_id, 'preview', v_is_preview));
  perform werkbank.store_scan(row(p_tenant, v_id, 1, v_target_id, p_job ->> 'scope', v_now, v_now)::werkbank.scan, p_matched);
  return json_build_object('id', v_id);
end $$;
comment on function werkbank.import_scan is
  'Internal. Stores a matched result as a job that began and ended now, with its uploads as its artifacts. Answers its id, or target_busy as complete_scan does.';

-- ==== sql/findings-previews.sql

create or replace function werkbank.store_preview(p_scan werkbank.scan, p_kind text, p_list werkbank.matched_list) returns void language plpgsql as $$
begin
  if coalesce(cardinality(p_list.fingerprints), 0) = 0 then return; end if;
  execute format($preview$
    insert into werkbank.preview_findings (tenant, job_id, attempt, kind, fingerprint, matches, is_new, finding)
    select distinct on (r.fingerprint) ($1).tenant, ($1).job_id, ($1).attempt, $2, r.fingerprint,
      known.status is not null, coalesce(known.status = 'fixed', true),
      jsonb_strip_nulls(to_jsonb(r)) - '{source, reported_as, digest, match, gained_location}'::text[] || jsonb_build_object(
        'first_seen_at', ($1).finished_at, 'last_seen_at', ($1).finished_at)
    from (
      select * from json_populate_recordset(null::werkbank.matched_result, $3)
      union all select * from json_populate_recordset(null::werkbank.matched_result, $4)
    ) r
    left join lateral (
      select f.status from werkbank.%I f
      where f.tenant = ($1).tenant and f.target_id = ($1).target_id and f.fingerprint = r.fingerprint and r.gained_location is not true
      offset 0) known on true
    order by r.fingerprint, known.status is not null, werkbank.severity_rank(r.severity)
  $preview$, werkbank.findings_table(p_kind))
  using p_scan, p_kind, p_list.found, p_list.changed;
end $$;
comment on function werkbank.store_preview is
  'Internal. Keeps what a preview reported, and whether the target has it. A result that has gained a location counts as new.';

-- ==== sql/findings-read.sql

create or replace function werkbank.describe_scan(p_tenant text, p_id text, p_token bytea) returns json language plpgsql stable
set search_path = pg_catalog, pg_temp set jit = off set plan_cache_mode = force_generic_plan
set enable_seqscan = off set enable_bitmapscan = off
as $$
declare
  v_scan werkbank.scan := werkbank.held_scan(p_tenant, p_id, p_token);
begin
  if v_scan.job_id is null then return to_json(werkbank.lease_refusal(p_tenant, p_id, p_token)); end if;
  return json_build_object('tenant', p_tenant, 'target_id', v_scan.target_id, 'scope', v_scan.scope,
    'preview', werkbank.is_preview(v_scan), 'version', werkbank.target_version(p_tenant, v_scan.target_id),
    'overtaken', array(
      select s.source from werkbank.sources s
      where s.tenant = p_tenant and s.target_id = v_scan.target_id and s.scope = v_scan.scope and s.last_began_at > v_scan.started_at));
end $$;
comment on function werkbank.describe_scan is
  'Internal. What matching must know of a lease: its target, and the sources that have a newer scan. Or else a refusal.';

create or replace function werkbank.read_sightings(p_tenant text, p_target_id text, p_kind text) returns setof json language plpgsql stable
set search_path = pg_catalog, pg_temp set jit = off set plan_cache_mode = force_generic_plan
set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off set enable_memoize = off
as $$
begin
  return query
  select json_build_array(f.fingerprint, f.triaged, f.title, s.scope, s.source, s.scanner, s.status, s.reported_as, s.digest,
    s.match, s.rule_id, s.file_path, s.line_number, s.component, s.endpoint, s.parameter)
  from (
    select fingerprint, triage_status is not null as triaged, null as title from werkbank.findings
    where p_kind = 'finding' and tenant = p_tenant and target_id = p_target_id
    union all
    select fingerprint, triage_status is not null, title from werkbank.dast_findings
    where p_kind = 'dast' and tenant = p_tenant and target_id = p_target_id
  ) f
  left join lateral (
    select * from werkbank.sightings s
    where s.tenant = p_tenant and s.target_id = p_target_id and s.kind = p_kind and s.fingerprint = f.fingerprint offset 0
  ) s on true;
end $$;
comment on function werkbank.read_sightings is 'Internal. What matching reads of a target: one array for each finding and source.';

create or replace function werkbank.repeated_lists(p_tenant text, p_target_id text, p_scope text, p_version uuid, p_digest text, p_sources integer)
returns json language plpgsql stable
set search_path = pg_catalog, pg_temp set jit = off set plan_cache_mode = force_generic_plan
set enable_seqscan = off set enable_bitmapscan = off
as $$
declare
  v_job_id text;
begin
  select s.complete_job_id into v_job_id from werkbank.sources s
  where s.tenant = p_tenant and s.target_id = p_target_id and s.scope = p_scope and s.digest = p_digest and s.digest_version = p_version
  group by s.complete_job_id having count(*) = p_sources;
  -- Retention may have removed that job, and another may have its id by now.
  return (
    select json_object_agg(r.kind, json_build_object('fingerprints', r.fingerprints, 'severities', r.severities, 'statuses', r.statuses))
    from werkbank.reported_findings r where r.tenant = p_tenant and r.job_id = v_job_id and r.digest = p_digest
      and (select (j.target_id, j.scope) = (p_target_id, p_scope) from werkbank.jobs j where j.tenant = p_tenant and j.id = v_job_id));
end $$;
comment on function werkbank.repeated_lists is
  'Internal. What the last scan of these sources reported, by kind, if it had this digest and nothing has changed since.';

-- ==== sql/findings-released.sql

create or replace function werkbank.source_of(p_scanner text) returns text language sql immutable as $$
  select case when name = 'Semgrep' then 'semgrep' when length(name) > 64 then encode(sha256(convert_to(name, 'UTF8')), 'hex') else name end
  from regexp_replace(coalesce(p_scanner, ''), '[ _-]\(?(oss|pro|professional|ce|ee|community|enterprise|free)( edition)?\)?$', '', 'i') name
$$;
comment on function werkbank.source_of is 'Internal. A scanner''s name without its edition, exactly as the server''s sourceOf gives it.';

create or replace function werkbank.match_by_fingerprint(p_scan werkbank.scan, p_kind text, p_results json, p_complete text[], p_suppressed text[])
returns werkbank.matched_list language plpgsql
-- The lists are joined to all of one target's rows, whose number the statistics do not know.
set enable_hashjoin = on set enable_nestloop = off
as $$
declare
  v_list werkbank.matched_list;
begin
  execute format($match$
    with known as materialized (
      select fingerprint, scope, source, status, coalesce(reported_as, fingerprint) as reported_as from werkbank.sightings
      where tenant = ($1).tenant and target_id = ($1).target_id and kind = $2
    ), names as materialized (
      select fingerprint from werkbank.%I where tenant = ($1).tenant and target_id = ($1).target_id
    ), given as materialized (
      select item::jsonb, item ->> 'fingerprint' collate "C" as reported_as, werkbank.source_of(item ->> 'scanner') collate "C" as source
      from json_array_elements($3) item
    ), claimed as (
      -- A finding that moved was last reported under another fingerprint than its name, and that counts first.
      select distinct on (g.reported_as) g.*, coalesce(k.fingerprint, g.reported_as) as name, k.fingerprint is not null as is_claimed,
        (k.scope, k.source) = (($1).scope, g.source) as is_own
      from given g left join known k on k.reported_as = g.reported_as
      order by g.reported_as, is_own desc, k.status is null, k.fingerprint
    ), named as (
      select item, reported_as, source,
        case when row_number() over (partition by name order by is_claimed desc, is_own desc, reported_as) = 1 then name
          else encode(sha256(convert_to(concat_ws(' ', reported_as, ($1).job_id, ($1).attempt), 'UTF8')), 'hex') end as name
      from claimed
    ), matched as materialized (
      select named.name, named.source, names.fingerprint is null as is_new,
        item || jsonb_build_object('fingerprint', name, 'source', source, 'reported_as', nullif(reported_as, name)) as item
      from named left join names on names.fingerprint = named.name
    )
    select json_agg(item) filter (where is_new), json_agg(item) filter (where not is_new),
      (select json_agg(json_build_object('fingerprint', k.fingerprint, 'source', k.source,
          'status', case when k.reported_as = any($5) then 'suppressed' end))
        from known k
        where k.scope = ($1).scope and k.source = any($4) and k.status is not null
          and not exists(select from matched m where (m.name, m.source) = (k.fingerprint, k.source))),
      array_agg(name), array_agg(item ->> 'severity'), array_agg(coalesce(item ->> 'status', 'open'))
    from matched
  $match$, werkbank.findings_table(p_kind))
  into v_list using p_scan, p_kind, p_results, p_complete, p_suppressed;
  return v_list;
end $$;
comment on function werkbank.match_by_fingerprint is 'Internal. Matches the results of one kind by their fingerprints alone.';

create or replace function werkbank.complete_with_findings(
  p_tenant text, p_id text, p_token bytea, p_status text, p_error text, p_result jsonb,
  p_findings json, p_dast_findings json, p_sbom json, p_scanned text[], p_suppressed text[], p_now timestamptz)
returns text language plpgsql
set search_path = pg_catalog, pg_temp set lock_timeout = '1s' set jit = off set plan_cache_mode = force_generic_plan
set enable_seqscan = off set enable_bitmapscan = off set enable_mergejoin = off
as $$
declare
  v_scan werkbank.scan := werkbank.held_scan(p_tenant, p_id, p_token);
  v_complete text[] := array(select werkbank.source_of(scanner) from unnest(p_scanned) scanner where p_status = 'succeeded');
  v_matched werkbank.matched_scan;
begin
  if v_scan.job_id is null then return werkbank.lease_refusal(p_tenant, p_id, p_token); end if;
  if not werkbank.is_preview(v_scan) and not werkbank.lock_target(p_tenant, v_scan.target_id) then return 'target_busy'; end if;

  v_matched := row(
    werkbank.match_by_fingerprint(v_scan, 'finding', p_findings, v_complete, p_suppressed),
    werkbank.match_by_fingerprint(v_scan, 'dast', p_dast_findings, v_complete, p_suppressed),
    p_sbom,
    array(
      select unnest(v_complete) union
      select werkbank.source_of(scanner) from (
        select scanner from json_to_recordset(p_findings) f (scanner text)
        union select scanner from json_to_recordset(p_dast_findings) f (scanner text)) scanners),
    v_complete, p_status = 'succeeded', false, null);
  -- These servers do not expect the job's type after the milliseconds.
  return split_part(werkbank.complete_scan(p_tenant, p_id, p_token, p_status, p_error, p_result,
    werkbank.target_version(p_tenant, v_scan.target_id), v_matched, p_now), ' ', 1);
end $$;
comment on function werkbank.complete_with_findings is
  'Internal. Records one result that a server of version 0.1 sends. Answers as complete_jobs does, or target_busy.';

-- ==== sql/findings-status.sql

create or replace function werkbank.finding_status(p_scan_status text, p_triage_status text) returns text language sql immutable as $$
  select case when p_scan_status is null then 'fixed' else coalesce(nullif(p_triage_status, 'open'), p_scan_status) end
$$;
comment on function werkbank.finding_status is
  'Internal. What no source reports is fixed. Otherwise a triage decides, unless it is open, which is only a note.';

create or replace function werkbank.severity_rank(p_severity text) returns integer language sql immutable as $$
  select array_position('{critical, high, medium, low, info}'::text[], p_severity)
$$;
comment on function werkbank.severity_rank is 'Internal. 1 for critical, up to 5 for info.';

create or replace function werkbank.settle_findings(
  p_tenant text, p_target_id text, p_kind text, p_fingerprints text[], p_job_id text, p_now timestamptz,
  out reopened jsonb, out fixed jsonb) language plpgsql as $$
declare
  -- Among sources, the first of each list wins.
  c_statuses constant text[] := '{open, accepted_risk, suppressed, false_positive, fixed}';
  c_severities constant text[] := '{critical, high, medium, low, info}';
begin
  execute format($settle$
    with said as (
      select f.*, s.*, coalesce(f.old_status, 'fixed') = 'fixed' as was_fixed, coalesce(s.scan_status, 'fixed') = 'fixed' as is_fixed
      from (select distinct unnest($4) collate "C" as name) given
      cross join lateral (
        select tenant, target_id, fingerprint, scope as old_scope, scanner as old_scanner, cve as old_cve,
          severity as old_severity, scan_status as old_status
        from werkbank.%1$I where tenant = $1 and target_id = $2 and fingerprint = given.name offset 0) f
      cross join lateral (
        select ($7)[min(array_position($7, status))] as scan_status,
          ($8)[min(array_position($8, severity)) filter (where status is not null)] as severity,
          max(closed_by_job_id collate "C") as closed_by_job_id,
          coalesce(min(cve) filter (where cve = f.old_cve), min(cve)) as cve,
          bool_or(cve is not null or aliases is not null) as has_ids,
          bool_or(status is not null and scope = f.old_scope and scanner is not distinct from f.old_scanner) as keeps_source
        from werkbank.sightings where (tenant, target_id, kind, fingerprint) = ($1, $2, $3, f.fingerprint)) s
    ), completed as materialized (
      select said.*, heir.scope, heir.source, heir.scanner, case when not has_ids then '{}' else array(
          select distinct id from werkbank.sightings s, unnest(s.aliases || s.cve) id
          where (s.tenant, s.target_id, s.kind, s.fingerprint) = ($1, $2, $3, said.fingerprint)
            and id is not null and id is distinct from said.cve
          order by id) end as aliases
      from said left join lateral (
        select * from (
          select scope, source, scanner from werkbank.sightings
          where (tenant, target_id, kind, fingerprint) = ($1, $2, $3, said.fingerprint) and status is not null
          order by werkbank.severity_rank(severity) limit 1) worst
        where not keeps_source and not is_fixed offset 0) heir on true
    ), inherited as (
      -- The source whose text was shown has dropped the finding. Without a digest, its heir's next scan brings its own text.
      update werkbank.sightings s set digest = null from completed c
      where c.source is not null
        and (s.tenant, s.target_id, s.kind, s.fingerprint, s.scope, s.source) = (c.tenant, c.target_id, $3, c.fingerprint, c.scope, c.source)
    ), settled as (
      update werkbank.%1$I f
      set scan_status = c.scan_status, severity = coalesce(c.severity, f.severity), cve = c.cve, aliases = c.aliases,
        scope = coalesce(c.scope, f.scope), scanner = coalesce(c.scanner, f.scanner),
        status = werkbank.finding_status(c.scan_status, f.triage_status),
        fixed_at = case when werkbank.finding_status(c.scan_status, f.triage_status) = 'fixed' then coalesce(f.fixed_at, $6) end,
        fixed_by_job_id = case when c.is_fixed and werkbank.finding_status(c.scan_status, f.triage_status) = 'fixed'
          then coalesce(f.fixed_by_job_id, case when f.first_job_id = $5 then c.closed_by_job_id end, $5) end
      from completed c
      where (f.tenant, f.target_id, f.fingerprint) = (c.tenant, c.target_id, c.fingerprint)
        and (c.scan_status, c.severity, c.cve, c.aliases, c.source) is distinct from (f.scan_status, f.severity, f.cve, f.aliases, null)
      returning f.fingerprint, f.title, f.status, f.severity, f.scan_status, f.fixed_by_job_id, c.old_severity, c.old_status, c.was_fixed, c.is_fixed
    ), recorded as (
      insert into werkbank.finding_changes (tenant, target_id, kind, fingerprint, at, change, job_id, status, severity, previous_severity)
      select $1, $2, $3, fingerprint, $6, change, case when change = 'fixed' then coalesce(fixed_by_job_id, $5) else $5 end,
        status, severity, case when change = 'rerated' then old_severity end
      from settled, unnest(array[
        case when is_fixed and not was_fixed then 'fixed' when was_fixed and not is_fixed then 'reopened' end,
        case when severity <> old_severity or not (is_fixed or was_fixed) and scan_status <> old_status then 'rerated' end]) change
      where change is not null
    )
    select coalesce(jsonb_agg(item) filter (where was_fixed), '[]'), coalesce(jsonb_agg(item) filter (where is_fixed), '[]')
    from settled, jsonb_build_object('kind', $3, 'fingerprint', fingerprint, 'title', title, 'severity', severity) item
    -- What an overruled scan brought was never open, and is no news.
    where was_fixed <> is_fixed and coalesce(fixed_by_job_id = $5, true)
  $settle$, werkbank.findings_table(p_kind))
  into reopened, fixed using p_tenant, p_target_id, p_kind, p_fingerprints, p_job_id, p_now, c_statuses, c_severities;
end $$;
comment on function werkbank.settle_findings is
  'Internal. Gives findings the status and severity that follow from their sightings, and records the changes.';

-- ==== sql/findings-store.sql

create or replace function werkbank.findings_table(p_kind text) returns text language sql immutable as $$
  select case p_kind when 'dast' then 'dast_findings' else 'findings' end
$$;
comment on function werkbank.findings_table is 'Internal. The table that holds one kind of finding.';

create or replace function werkbank.text_columns(p_kind text) returns text language sql immutable as $$
  select 'scanner, title, description, rule_id, cwe, remediation, ' || case p_kind
    when 'dast' then 'endpoint, method, parameter, evidence'
    else 'scan_type, cvss_score, file_path, line_number, locations, component, analysis_state'
  end
$$;
comment on function werkbank.text_columns is 'Internal. The columns that a finding takes from one of its sources.';

create or replace function werkbank.overruled_sources(p_scan werkbank.scan) returns jsonb language plpgsql stable as $$
begin
  return (
    select coalesce(jsonb_object_agg(s.source, s.complete_job_id), '{}') from werkbank.sources s
    where s.tenant = p_scan.tenant and s.target_id = p_scan.target_id and s.scope = p_scan.scope
      and s.complete_began_at > p_scan.started_at);
end $$;
comment on function werkbank.overruled_sources is 'Internal. The sources that have a complete scan newer than this one, each with its job.';

create or replace function werkbank.store_seen(p_scan werkbank.scan, p_kind text, p_fingerprints text[]) returns void language plpgsql as $$
declare
  v_is_late boolean := exists(
    select from werkbank.sources s
    where s.tenant = p_scan.tenant and s.target_id = p_scan.target_id and s.scope = p_scan.scope and s.last_began_at > p_scan.started_at);
begin
  -- These two columns are neighbours and in no index, so Postgres logs only their bytes.
  execute format($seen$
    update werkbank.%I f set last_seen_at = ($1).finished_at, last_job_id = ($1).job_id
    where f.tenant = ($1).tenant and f.target_id = ($1).target_id and f.fingerprint = any($3)
      and (f.last_seen_at, f.last_job_id) <> (($1).finished_at, ($1).job_id)
      and not ($4 and exists(
        select from werkbank.sightings s
        where (s.tenant, s.target_id, s.kind, s.fingerprint, s.scope) = (f.tenant, f.target_id, $2, f.fingerprint, ($1).scope)
          and s.status is not null and (s.scan_began_at > ($1).started_at or $5 ? s.source) offset 0))
  $seen$, werkbank.findings_table(p_kind))
  using p_scan, p_kind, p_fingerprints, v_is_late, case when v_is_late then werkbank.overruled_sources(p_scan) end;
end $$;
comment on function werkbank.store_seen is 'Internal. Notes that a scan reported these findings, unless a newer one of its scope has.';

create or replace function werkbank.store_found(p_scan werkbank.scan, p_kind text, p_results json, out opened jsonb, out overruled text[])
language plpgsql as $$
begin
  -- What only an overruled scan reported is stored too, since its job's gate must see it. It is then settled as fixed.
  execute format($found$
    with given as (
      select *, coalesce(status, 'open') as said, $4 ->> source as overruled_by
      from json_populate_recordset(null::werkbank.matched_result, $3)
    ), stored as (
      insert into werkbank.%1$I (tenant, target_id, scope, fingerprint, first_seen_at, last_seen_at, first_job_id, last_job_id,
        severity, status, scan_status, fixed_at, fixed_by_job_id, cve, aliases, %2$s)
      select ($1).tenant, ($1).target_id, ($1).scope, fingerprint, ($1).finished_at, ($1).finished_at, ($1).job_id, ($1).job_id,
        severity, said, said, case when said = 'fixed' then ($1).finished_at end, case when said = 'fixed' then ($1).job_id end,
        cve, coalesce(aliases, '{}'), %2$s
      from given
    ), sighted as (
      insert into werkbank.sightings (tenant, target_id, kind, scope, scan_began_at, status, digest, closed_by_job_id, fingerprint,
        source, scanner, severity, reported_as, match, rule_id, cve, aliases, file_path, line_number, component, endpoint, parameter)
      select ($1).tenant, ($1).target_id, $2, ($1).scope, ($1).started_at, case when overruled_by is null then said end,
        case when overruled_by is null then digest end, overruled_by, fingerprint,
        source, scanner, severity, reported_as, match, rule_id, cve, aliases, file_path, line_number, component, endpoint, parameter
      from given
    )
    select jsonb_agg(jsonb_build_object('kind', $2, 'fingerprint', fingerprint, 'title', title, 'severity', severity))
        filter (where overruled_by is null and said <> 'fixed'),
      array_agg(fingerprint) filter (where overruled_by is not null)
    from given
  $found$, werkbank.findings_table(p_kind), werkbank.text_columns(p_kind))
  into opened, overruled using p_scan, p_kind, p_results, werkbank.overruled_sources(p_scan);
end $$;
comment on function werkbank.store_found is 'Internal. Adds new findings, each with its first sighting.';

create or replace function werkbank.store_changed(p_scan werkbank.scan, p_kind text, p_results json) returns text[] language plpgsql as $$
declare
  v_overruled jsonb := werkbank.overruled_sources(p_scan);
  v_changed text[];
  v_gained text[];
begin
  with stored as (
    insert into werkbank.sightings as s (tenant, target_id, kind, scope, scan_began_at, status, fingerprint, source, scanner,
      severity, reported_as, digest, match, rule_id, cve, aliases, file_path, line_number, component, endpoint, parameter)
    select p_scan.tenant, p_scan.target_id, p_kind, p_scan.scope, p_scan.started_at, coalesce(status, 'open'), fingerprint, source, scanner,
      severity, reported_as, digest, match, rule_id, cve, aliases, file_path, line_number, component, endpoint, parameter
    from json_populate_recordset(null::werkbank.matched_result, p_results)
    where not v_overruled ? source
    on conflict on constraint sightings_pkey do update
    set (scan_began_at, status, closed_by_job_id, scanner, severity, reported_as, digest, match, rule_id, cve, aliases,
        file_path, line_number, component, endpoint, parameter)
      = (excluded.scan_began_at, excluded.status, null, excluded.scanner, excluded.severity, excluded.reported_as, excluded.digest,
        coalesce(excluded.match, s.match), excluded.rule_id, excluded.cve, excluded.aliases,
        excluded.file_path, excluded.line_number, excluded.component, excluded.endpoint, excluded.parameter)
    where s.scan_began_at <= excluded.scan_began_at
    returning tenant, target_id, kind, fingerprint, scope, source, status, severity, cve, aliases
  )
  -- The subquery still sees the sighting as it was. Most changes are moved lines, from which nothing else follows.
  select array_agg(fingerprint) into v_changed from stored s where not exists(
    select from werkbank.sightings was
    where (was.tenant, was.target_id, was.kind, was.fingerprint, was.scope, was.source)
        = (s.tenant, s.target_id, s.kind, s.fingerprint, s.scope, s.source)
      and (was.status, was.severity, was.cve, was.aliases) is not distinct from (s.status, s.severity, s.cve, s.aliases)
    offset 0);

  -- A finding shows the text of one source for as long as that source reports it, unless another rates it higher.
  -- So two sources that take turns do not rewrite it each time.
  execute format($text$
    with given as materialized (
      select ($1).tenant, ($1).target_id, * from json_populate_recordset(null::werkbank.matched_result, $3) r
      where (select s.scan_began_at = ($1).started_at and s.status is not null from werkbank.sightings s
        where (s.tenant, s.target_id, s.kind, s.fingerprint, s.scope, s.source)
          = (($1).tenant, ($1).target_id, $2, r.fingerprint, ($1).scope, r.source))
    ), shown as (
      update werkbank.%1$I f set (last_seen_at, last_job_id, scope, %2$s) = (($1).finished_at, ($1).job_id, ($1).scope, r.%3$s)
      from given r
      where (f.tenant, f.target_id, f.fingerprint) = (r.tenant, r.target_id, r.fingerprint)
        and (werkbank.severity_rank(r.severity) < werkbank.severity_rank(f.severity) or not exists(
          select from werkbank.sightings s
          where (s.tenant, s.target_id, s.kind, s.fingerprint, s.scope) = (f.tenant, f.target_id, $2, f.fingerprint, f.scope)
            and s.scanner is not distinct from f.scanner and s.status is not null and (s.scope, s.source) <> (($1).scope, r.source)))
    )
    select array_agg(fingerprint) from given where gained_location
  $text$, werkbank.findings_table(p_kind), werkbank.text_columns(p_kind), replace(werkbank.text_columns(p_kind), ', ', ', r.'))
  into v_gained using p_scan, p_kind, p_results;

  if v_gained is not null then
    perform werkbank.end_triages(p_scan.tenant, p_scan.target_id, p_kind, v_gained, 'new_location', p_scan.job_id, null, p_scan.finished_at);
  end if;
  return v_changed;
end $$;
comment on function werkbank.store_changed is
  'Internal. Stores new and changed sightings of known findings, unless a newer scan has spoken. Answers the findings that must be settled.';

create or replace function werkbank.store_restated(p_scan werkbank.scan, p_kind text, p_words json) returns text[] language plpgsql as $$
declare
  v_changed text[];
begin
  with given as materialized (
    select p_scan.tenant, p_scan.target_id, w.*, old.status as old_status
    from json_to_recordset(p_words) w (fingerprint text collate "C", source text collate "C", status text)
    cross join lateral (
      select s.status from werkbank.sightings s
      where (s.tenant, s.target_id, s.kind, s.fingerprint, s.scope, s.source)
          = (p_scan.tenant, p_scan.target_id, p_kind, w.fingerprint, p_scan.scope, w.source)
        and p_scan.started_at > greatest(s.scan_began_at, (
          select c.complete_began_at from werkbank.sources c
          where (c.tenant, c.target_id, c.scope, c.source) = (s.tenant, s.target_id, s.scope, s.source)))
      offset 0) old
  ), stored as (
    update werkbank.sightings s
    set status = w.status, scan_began_at = p_scan.started_at, digest = case when s.status = w.status then s.digest end,
      closed_by_job_id = case when w.status is null then coalesce(s.closed_by_job_id, p_scan.job_id) end
    from given w
    where (s.tenant, s.target_id, s.kind, s.fingerprint, s.scope, s.source) = (w.tenant, w.target_id, p_kind, w.fingerprint, p_scan.scope, w.source)
  )
  select array_agg(fingerprint) into v_changed from given where status is distinct from old_status;
  return v_changed;
end $$;
comment on function werkbank.store_restated is
  'Internal. Closes, suppresses or confirms sightings, unless a newer scan has spoken. Answers the findings whose sighting changed.';

create or replace function werkbank.store_matched(p_scan werkbank.scan, p_kind text, p_list werkbank.matched_list, out opened jsonb, out fixed jsonb)
language plpgsql as $$
declare
  v_unsettled text[];
  v_step record;
begin
  opened := '[]';
  fixed := '[]';
  if cardinality(p_list.fingerprints) > 0 then opened := werkbank.end_triages_as_fixed(p_scan, p_kind, p_list.fingerprints, p_list.statuses); end if;
  if p_list.restated is not null then v_unsettled := werkbank.store_restated(p_scan, p_kind, p_list.restated); end if;
  if p_list.found is not null then
    v_step := werkbank.store_found(p_scan, p_kind, p_list.found);
    opened := opened || coalesce(v_step.opened, '[]');
    v_unsettled := v_unsettled || v_step.overruled;
  end if;
  if p_list.changed is not null then v_unsettled := v_unsettled || werkbank.store_changed(p_scan, p_kind, p_list.changed); end if;
  if cardinality(p_list.fingerprints) > 0 then perform werkbank.store_seen(p_scan, p_kind, p_list.fingerprints); end if;

  if v_unsettled is not null or p_list.found is not null or p_list.changed is not null then
    perform werkbank.change_target_version(p_scan.tenant, p_scan.target_id);
  end if;
  if v_unsettled is not null then
    select opened || s.reopened, s.fixed into opened, fixed
    from werkbank.settle_findings(p_scan.tenant, p_scan.target_id, p_kind, v_unsettled, p_scan.job_id, p_scan.finished_at) s;
  end if;
end $$;
comment on function werkbank.store_matched is
  'Internal. Stores what a scan says of one kind of finding. Answers, for its events, what it found or reopened, and what it fixed.';

-- ==== sql/findings-triage.sql

create or replace function werkbank.apply_triage() returns trigger language plpgsql as $$
begin
  if new.triage_version = old.triage_version then
    new.triage_version := old.triage_version + 1;
    new.triage_until := null;
    perform werkbank.record_event(new.tenant, 'finding.triaged', new.fingerprint, jsonb_build_object(
      'target_id', new.target_id, 'kind', tg_argv[0], 'title', new.title, 'status', new.status, 'triaged_by', new.triaged_by));
  end if;
  new.triage_status := new.status;
  new.status := werkbank.finding_status(new.scan_status, new.triage_status);
  if new.status <> 'fixed' then
    new.fixed_at := null;
    new.fixed_by_job_id := null;
  elsif old.status <> 'fixed' then
    new.fixed_at := new.triaged_at;
  end if;

  insert into werkbank.finding_changes (tenant, target_id, kind, fingerprint, at, change, actor, status, severity, note, until)
  values (new.tenant, new.target_id, tg_argv[0], new.fingerprint, new.triaged_at, 'triaged', new.triaged_by, new.triage_status,
    new.severity, new.note, new.triage_until);
  return new;
end $$;
comment on function werkbank.apply_triage is 'Internal. Keeps a triage apart from what scans say, and records it in the history.';

create or replace function werkbank.end_triages(
  p_tenant text, p_target_id text, p_kind text, p_fingerprints text[], p_reason text, p_job_id text, p_actor text, p_now timestamptz)
returns jsonb language plpgsql as $$
declare
  v_ended jsonb;
begin
  execute format($end$
    with ended as (
      update werkbank.%I f
      set triage_status = null, triaged_by = null, triaged_at = null, triage_until = null, note = null, triage_version = triage_version + 1,
        status = werkbank.finding_status(scan_status, null),
        fixed_at = case when werkbank.finding_status(scan_status, null) = 'fixed' then coalesce(fixed_at, case when status <> 'fixed' then $8 end) end
      where tenant = $1 and target_id = $2 and fingerprint = any($4) and triage_status is not null
        -- A note excuses nothing, so a new location is no reason to drop it.
        and not ($5 = 'new_location' and triage_status = 'open')
      returning fingerprint, title, status, severity
    ), recorded as (
      insert into werkbank.finding_changes (tenant, target_id, kind, fingerprint, at, change, job_id, actor, status, severity, reason)
      select $1, $2, $3, fingerprint, $8, change, $6, $7, status, severity, case when change = 'triage_ended' then $5 end
      from ended, unnest(array['triage_ended', case when $5 = 'reported_again' and status <> 'fixed' then 'reopened' end]) change
      where change is not null
    )
    select coalesce(jsonb_agg(to_jsonb(ended) || jsonb_build_object('kind', $3)), '[]') from ended
  $end$, werkbank.findings_table(p_kind))
  into v_ended using p_tenant, p_target_id, p_kind, p_fingerprints, p_reason, p_job_id, p_actor, p_now;
  return v_ended;
end $$;
comment on function werkbank.end_triages is 'Internal. Removes the triages of these findings, records why, and answers those that had one.';

create or replace function werkbank.end_triages_as_fixed(p_scan werkbank.scan, p_kind text, p_fingerprints text[], p_statuses text[])
returns jsonb language plpgsql as $$
declare
  v_disproved text[];
begin
  execute format($disproved$
    select array_agg(fingerprint) from (
      select fingerprint from werkbank.%I
      where tenant = ($1).tenant and target_id = ($1).target_id and triage_status = 'fixed' and triaged_at < ($1).started_at
        and (fingerprint in (select name from unnest($2, $3) reported (name, status) where status <> 'fixed')) is true
      for update) locked
  $disproved$, werkbank.findings_table(p_kind))
  into v_disproved using p_scan, p_fingerprints, p_statuses;
  if v_disproved is null then return '[]'; end if;
  return (
    select coalesce(jsonb_agg(ended - 'status'), '[]')
    from jsonb_array_elements(werkbank.end_triages(
      p_scan.tenant, p_scan.target_id, p_kind, v_disproved, 'reported_again', p_scan.job_id, null, p_scan.finished_at)) ended
    where ended ->> 'status' <> 'fixed');
end $$;
comment on function werkbank.end_triages_as_fixed is
  'Internal. Ends each triage as fixed that is older than a scan which reports its finding. Answers the findings that this reopens.';

create or replace function werkbank.untriage_finding(
  p_tenant text, p_target_id text, p_kind text, p_fingerprint text, p_version integer, p_actor text, p_now timestamptz)
returns text language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  v_version integer;
  v_ended jsonb;
begin
  execute format('select triage_version from werkbank.%I where tenant = $1 and target_id = $2 and fingerprint = $3 for update',
    werkbank.findings_table(p_kind))
  into v_version using p_tenant, p_target_id, p_fingerprint;
  if v_version is null then return 'unknown'; end if;
  if v_version <> p_version then return 'changed'; end if;

  v_ended := werkbank.end_triages(p_tenant, p_target_id, p_kind, array[p_fingerprint], 'taken_back', null, p_actor,
    coalesce(p_now, clock_timestamp())) -> 0;
  if v_ended is not null then
    perform werkbank.record_event(p_tenant, 'finding.untriaged', p_fingerprint,
      v_ended - 'fingerprint' - 'severity' || jsonb_build_object('target_id', p_target_id));
  end if;
  return 'done';
end $$;
comment on function werkbank.untriage_finding is
  'Internal. Takes back a triage, if there is one. Answers done, unknown, or changed if it is not at the version given.';

create or replace function werkbank.expire_triages(p_now timestamptz) returns integer language plpgsql
set search_path = pg_catalog, pg_temp set jit = off set enable_seqscan = off set enable_bitmapscan = off
as $$
declare
  v_now timestamptz := coalesce(p_now, clock_timestamp());
  v_due record;
  v_count integer := 0;
begin
  for v_due in
    with findings as (
      select tenant, target_id, fingerprint, triage_until from werkbank.findings
      where triage_until <= v_now order by triage_until limit 1000 for update skip locked
    ), dast as (
      select tenant, target_id, fingerprint, triage_until from werkbank.dast_findings
      where triage_until <= v_now order by triage_until limit 1000 for update skip locked
    )
    select tenant, target_id, kind, triage_until, array_agg(fingerprint) as fingerprints
    from (select *, 'finding' as kind from findings union all select *, 'dast' from dast) due
    group by tenant, target_id, kind, triage_until
  loop
    v_count := v_count + jsonb_array_length(werkbank.end_triages(
      v_due.tenant, v_due.target_id, v_due.kind, v_due.fingerprints, 'expired', null, null, v_due.triage_until));
  end loop;
  return v_count;
end $$;
comment on function werkbank.expire_triages is 'Internal. Ends up to 1,000 triages of each kind whose end date has come.';

-- ==== sql/findings.sql

create or replace function werkbank.held_scan(p_tenant text, p_id text, p_token bytea) returns werkbank.scan language plpgsql stable as $$
begin
  return (
    select row(l.tenant, l.id, l.attempts, j.target_id, j.scope, l.leased_at, null)::werkbank.scan
    from werkbank.live_jobs l
    cross join lateral (select target_id, scope from werkbank.jobs j where j.tenant = l.tenant and j.id = l.id offset 0) j
    where l.tenant = p_tenant and l.id = p_id and l.lease_token = p_token);
end $$;
comment on function werkbank.held_scan is 'Internal. The attempt that a live lease is for, or null.';

create or replace function werkbank.is_preview(p_scan werkbank.scan) returns boolean language plpgsql stable as $$
begin
  return (select j.preview from werkbank.jobs j where j.tenant = p_scan.tenant and j.id = p_scan.job_id) is true;
end $$;
comment on function werkbank.is_preview is 'Internal. Whether a scan must leave its target as it is.';

create or replace function werkbank.target_version(p_tenant text, p_target_id text) returns uuid language plpgsql stable as $$
begin
  return (select v.version from werkbank.target_versions v where v.tenant = p_tenant and v.target_id = p_target_id);
end $$;
comment on function werkbank.target_version is 'Internal. A value that changes whenever a sighting of the target does.';

create or replace function werkbank.change_target_version(p_tenant text, p_target_id text) returns void language plpgsql as $$
begin
  insert into werkbank.target_versions (tenant, target_id, version) values (p_tenant, p_target_id, gen_random_uuid())
  on conflict on constraint target_versions_pkey do update set version = excluded.version;
end $$;
comment on function werkbank.change_target_version is 'Internal. Makes the scans that are being matched read the target again.';

create or replace function werkbank.lock_target(p_tenant text, p_target_id text) returns boolean language sql as $$
  select pg_try_advisory_xact_lock(hashtext('werkbank.target'), hashtext(p_tenant || ' ' || p_target_id))
$$;
comment on function werkbank.lock_target is
  'Internal. Lets one transaction at a time change the sightings of a target. False if another one is doing so.';

create or replace function werkbank.claim_target(p_tenant text, p_target_id text, p_version uuid, p_claimant text)
returns boolean language plpgsql as $$
declare
  v_target werkbank.target_versions;
begin
  if not werkbank.lock_target(p_tenant, p_target_id) then return false; end if;
  select * into v_target from werkbank.target_versions v where v.tenant = p_tenant and v.target_id = p_target_id;
  if v_target.reserved_by <> p_claimant and v_target.reserved_until > clock_timestamp() then return false; end if;

  -- A scan that must be matched again goes next, or a stream of small scans could keep a large one out for ever.
  if v_target.version is distinct from p_version or v_target.reserved_by is not null then
    update werkbank.target_versions v
    set reserved_by = case when v.version is distinct from p_version then p_claimant end,
      reserved_until = case when v.version is distinct from p_version then clock_timestamp() + interval '10 seconds' end
    where v.tenant = p_tenant and v.target_id = p_target_id;
  end if;
  return v_target.version is not distinct from p_version;
end $$;
comment on function werkbank.claim_target is 'Internal. Locks a target, and says whether it is still at the version that was read.';

create or replace function werkbank.store_scan(p_scan werkbank.scan, p_matched werkbank.matched_scan) returns void language plpgsql
-- Each statement is planned for the tables as they are now, since one scan can make them a thousand times larger.
set plan_cache_mode = force_custom_plan set work_mem = '32MB'
as $$
declare
  v_findings record;
  v_dast record;
begin
  perform werkbank.store_reported(p_scan, 'finding', p_matched.findings, p_matched.digest);
  perform werkbank.store_reported(p_scan, 'dast', p_matched.dast_findings, p_matched.digest);
  if werkbank.is_preview(p_scan) then
    perform werkbank.store_preview(p_scan, 'finding', p_matched.findings), werkbank.store_preview(p_scan, 'dast', p_matched.dast_findings);
    return;
  end if;

  v_findings := werkbank.store_matched(p_scan, 'finding', p_matched.findings);
  v_dast := werkbank.store_matched(p_scan, 'dast', p_matched.dast_findings);
  perform werkbank.record_findings_event(p_scan.tenant, 'findings.found', p_scan.job_id, p_scan.target_id, v_findings.opened || v_dast.opened);
  perform werkbank.record_findings_event(p_scan.tenant, 'findings.fixed', p_scan.job_id, p_scan.target_id, v_findings.fixed || v_dast.fixed);
  if p_matched.sbom is not null then perform werkbank.store_sbom(p_scan, p_matched.sbom, p_matched.succeeded); end if;

  insert into werkbank.sources as s (tenant, target_id, scope, source, last_began_at, complete_began_at, complete_job_id, digest, digest_version)
  select p_scan.tenant, p_scan.target_id, p_scan.scope, source, p_scan.started_at,
    case when is_complete then p_scan.started_at end, case when is_complete then p_scan.job_id end,
    p_matched.digest, werkbank.target_version(p_scan.tenant, p_scan.target_id)
  from unnest(p_matched.sources) source, lateral (select source = any(p_matched.complete_sources)) c (is_complete)
  on conflict on constraint sources_pkey do update
  set last_began_at = greatest(s.last_began_at, excluded.last_began_at),
    complete_began_at = greatest(s.complete_began_at, excluded.complete_began_at),
    complete_job_id = case when excluded.complete_began_at > coalesce(s.complete_began_at, '-infinity')
      then excluded.complete_job_id else s.complete_job_id end,
    -- Of a late scan only a part may have been stored.
    digest = case when excluded.last_began_at > s.last_began_at then excluded.digest end, digest_version = excluded.digest_version;
  perform werkbank.note_scan(p_scan.tenant, p_scan.target_id, p_scan.scope, p_scan.job_id, p_scan.finished_at,
    p_matched.succeeded and not p_matched.incomplete);
end $$;
comment on function werkbank.store_scan is 'Internal. Stores a matched result. Unless it is a preview, the caller has claimed the target.';

create or replace function werkbank.store_reported(p_scan werkbank.scan, p_kind text, p_list werkbank.matched_list, p_digest text)
returns void language plpgsql as $$
begin
  if cardinality(p_list.fingerprints) > 0 then
    insert into werkbank.reported_findings (tenant, job_id, attempt, kind, fingerprints, severities, statuses, digest)
    values (p_scan.tenant, p_scan.job_id, p_scan.attempt, p_kind, p_list.fingerprints, p_list.severities, p_list.statuses, p_digest);
  end if;
end $$;
comment on function werkbank.store_reported is 'Internal. Keeps what an attempt reported, which is what a gate judges.';

create or replace function werkbank.complete_scan(
  p_tenant text, p_id text, p_token bytea, p_status text, p_error text, p_result jsonb,
  p_version uuid, p_matched werkbank.matched_scan, p_now timestamptz)
returns text language plpgsql
set search_path = pg_catalog, pg_temp set lock_timeout = '1s' set jit = off set plan_cache_mode = force_generic_plan
set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off
set enable_memoize = off
as $$
declare
  v_scan werkbank.scan := werkbank.held_scan(p_tenant, p_id, p_token);
  v_answer text;
begin
  if v_scan.job_id is not null and not werkbank.is_preview(v_scan) then
    if not werkbank.claim_target(p_tenant, v_scan.target_id, p_version, p_id) then return 'target_busy'; end if;
  end if;

  v_scan.finished_at := coalesce(p_now, clock_timestamp());
  v_answer := werkbank.complete_batch(array[p_tenant], array[p_id], array[p_token], array[p_status], array[p_error],
    array[p_result], true, v_scan.finished_at) ->> 0;
  if v_answer not in ('busy', 'duplicate', 'lease_lost') then perform werkbank.store_scan(v_scan, p_matched); end if;
  return v_answer;
end $$;
comment on function werkbank.complete_scan is
  'Internal. Records one result together with its findings. Answers as complete_batch does, or target_busy, after which the result must be matched again.';

-- ==== sql/held-leases.sql

create or replace function werkbank.heartbeat_jobs(p_items json, p_now timestamptz) returns json language plpgsql
set search_path = pg_catalog, pg_temp set lock_timeout = '1s' set jit = off set plan_cache_mode = force_generic_plan
set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off
set enable_sort = off set enable_memoize = off
as $$
declare
  v_now timestamptz := coalesce(p_now, clock_timestamp());
  v_item record;
  v_lock record;
  v_answer text;
  v_answers text[] := '{}';
begin
  for v_item in select * from json_to_recordset(p_items) as (tenant text, id text, token bytea, ttl_secs integer, progress jsonb) loop
    v_lock := werkbank.lock_lease(v_item.tenant, v_item.id, v_item.token);
    update werkbank.live_jobs
    set heartbeat_at = v_now, updated_at = v_now, progress = coalesce(v_item.progress, progress),
      lease_ttl_secs = coalesce(v_item.ttl_secs, lease_ttl_secs),
      lease_expires_at = v_now + make_interval(secs => coalesce(v_item.ttl_secs, lease_ttl_secs)),
      cancel_seen_at = case when cancel_requested then coalesce(cancel_seen_at, v_now) end
    where ctid = v_lock.row_id
    returning case when cancel_requested then 'cancelled' else 'renewed' end into v_answer;
    v_answers := v_answers || coalesce(v_lock.refusal, v_answer);
  end loop;
  return to_json(v_answers);
end $$;

create or replace function werkbank.release_lease(p_tenant text, p_id text, p_token bytea, p_delay_secs integer, p_now timestamptz)
returns text language plpgsql
set search_path = pg_catalog, pg_temp set lock_timeout = '1s' set jit = off set plan_cache_mode = force_generic_plan
set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off
set enable_sort = off set enable_memoize = off
as $$
declare
  v_now timestamptz := coalesce(p_now, clock_timestamp());
  v_lock record := werkbank.lock_lease(p_tenant, p_id, p_token);
  v_ending werkbank.ending;
begin
  if v_lock.refusal is not null then return v_lock.refusal; end if;
  select l.ctid, l.tenant, l.id, case when l.cancel_requested then 'cancelled' else 'released' end, null, null, null,
    werkbank.due_again_at(l, 'released', null, v_now)
  into v_ending from werkbank.live_jobs l where l.ctid = v_lock.row_id;
  if p_delay_secs > 0 and v_ending.due_again_at is not null then
    v_ending.due_again_at := v_now + make_interval(secs => p_delay_secs);
  end if;
  perform werkbank.end_jobs(array[v_ending], v_now);
  return v_ending.outcome;
end $$;
comment on function werkbank.release_lease is 'Internal. Hands a job back, to its old place or with a delay. Answers released, cancelled or a refusal.';

create or replace function werkbank.needed_jobs(p_tenant text, p_id text, p_token bytea, p_max_bytes integer)
returns json language plpgsql stable
set search_path = pg_catalog, pg_temp set lock_timeout = '1s' set jit = off set plan_cache_mode = force_generic_plan
set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off
set enable_sort = off set enable_memoize = off
as $$
declare
  v_job record;
  v_needed jsonb[] := '{}';
  v_bytes bigint := 0;
begin
  perform from werkbank.live_jobs l where l.tenant = p_tenant and l.id = p_id and l.lease_token = p_token;
  if not found then return '"lease_lost"'; end if;

  for v_job in
    select need.id, f.status, f.result -> 'output' as output,
      (select j.step from werkbank.jobs j where j.tenant = p_tenant and j.id = need.id)
    from (
      select id, min(place) as place
      from unnest((select j.needs || j.after_jobs from werkbank.jobs j where j.tenant = p_tenant and j.id = p_id))
        with ordinality listed (id, place)
      group by id order by place
    ) need
    -- LIMIT keeps this a look-up by key for each need. One that retention has removed is left out.
    cross join lateral (select * from werkbank.finished_jobs f where f.tenant = p_tenant and f.id = need.id limit 1) f
  loop
    v_bytes := v_bytes + coalesce(octet_length(v_job.output::text), 0);
    if v_bytes > p_max_bytes then return '"too_large"'; end if;
    v_needed := v_needed || to_jsonb(v_job);
  end loop;
  return to_json(v_needed);
end $$;
comment on function werkbank.needed_jobs is
  'Internal. The jobs in the needs and after of a leased job, with status and output. Otherwise lease_lost or too_large.';

-- ==== sql/job-fields.sql

create or replace function werkbank.read_flag(p_value jsonb, p_field text) returns boolean language plpgsql as $$
begin
  if jsonb_typeof(p_value) <> 'boolean' then perform werkbank.refuse(p_field, 'must be true or false'); end if;
  return nullif(p_value::boolean, false);
end $$;
comment on function werkbank.read_flag is 'Internal. Checks a flag, which is stored as true or as null.';

create or replace function werkbank.read_dedupe(p_value jsonb) returns jsonb language plpgsql as $$
begin
  if p_value is null then return null; end if;
  if (case when jsonb_typeof(p_value) = 'object' then p_value - '{key, keep}'::text[] = '{}' and p_value ->> 'key' is not null end)
    is not true
  then
    perform werkbank.refuse('dedupe', 'must be an object with a key, and optionally keep');
  end if;
  if coalesce(p_value ->> 'keep', 'first') not in ('first', 'last') then
    perform werkbank.refuse('dedupe.keep', 'must be first or last');
  end if;
  return jsonb_build_object('key', werkbank.read_key(p_value -> 'key', 'dedupe.key'), 'keep', coalesce(p_value ->> 'keep', 'first'));
end $$;
comment on function werkbank.read_dedupe is 'Internal. Checks a job''s dedupe. Null stays null.';

create or replace function werkbank.read_time(p_value jsonb, p_field text) returns timestamptz language plpgsql as $$
declare
  v_part text[] := regexp_match((p_value #>> '{}') collate "C",
    '^(\d{4})-(0[1-9]|1[0-2])-(\d\d)[T ]((?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d)(?:(\.\d{1,3})\d*)?(?:Z|([+-](?:[01]\d|2[0-3])):?([0-5]\d))$');
  -- In parts, since Postgres's own parser has no year 0 and no offset past 15 hours, and rounds where the API cuts.
  v_day date := make_date(coalesce(nullif(v_part[1]::integer, 0), -1), v_part[2]::integer, 1) + (v_part[3]::integer - 1);
  v_utc timestamp := v_day + concat(v_part[4], v_part[5], case when v_part is null then '0' end)::interval
    - coalesce(v_part[6] || ':' || v_part[7], '0')::interval;
begin
  if p_value is not null and extract(month from v_day) is distinct from coalesce(v_part[2]::integer, 0) then
    perform werkbank.refuse(p_field, 'must be an ISO 8601 time with an offset, such as 2027-01-04T02:00:00Z');
  end if;
  if extract(year from v_utc) not between 1 and 9999 then perform werkbank.refuse(p_field, 'must lie in the years 1 to 9999'); end if;
  return v_utc at time zone 'UTC';
end $$;

create or replace function werkbank.read_details(p_job jsonb) returns jsonb language plpgsql as $$
declare
  v_field text;
  v_details jsonb;
  v_text text := p_job::text;
begin
  foreach v_field in array array['inputs', 'params', 'runtime', 'collect'] loop
    continue when jsonb_typeof(coalesce(p_job -> v_field, 'null')) = 'null';
    if jsonb_typeof(p_job -> v_field) <> 'object' then perform werkbank.refuse(v_field, 'must be a JSON object'); end if;
    if p_job -> v_field @? 'strict $.**{31} ? (@.type() == "object" || @.type() == "array")' then
      perform werkbank.refuse(v_field, 'is nested more than 32 deep');
    end if;
    if exists(
      select from jsonb_path_query(p_job -> v_field, 'strict $.** ? (@.type() == "number" && @.abs() > 9007199254740991)') large
      where case when abs(large::numeric) > 1.7976931348623157e308 then true else large::numeric <> large::float8::text::numeric end
    ) then
      perform werkbank.refuse(v_field, 'an integer beyond 2^53 must be quoted, or a runner would read it rounded');
    end if;
    continue when v_field in ('inputs', 'params') and p_job -> v_field = '{}';
    v_details := coalesce(v_details, '{}') || jsonb_build_object(v_field, p_job -> v_field);
  end loop;

  -- The limit is on compact JSON, and Postgres writes a space after each comma and colon.
  if octet_length(v_text) > 256 * 1024 and (octet_length(v_text) > 512 * 1024
    or octet_length(regexp_replace(v_text, '("(?:[^"\\]|\\.)*")| ', '\1', 'g')) > 256 * 1024)
  then
    perform werkbank.refuse('job', 'is larger than 256 KiB');
  end if;
  return v_details;
end $$;

create or replace function werkbank.edit_distance(p_from text, p_to text) returns integer language plpgsql immutable as $$
declare
  v_above integer[] := array(select generate_series(0, length(p_to)));
  v_two_above integer[];
  v_row integer[];
begin
  for i in 1 .. length(p_from) loop
    v_row := array[i];
    for j in 1 .. length(p_to) loop
      v_row := v_row || least(v_above[j] + (substr(p_from, i, 1) <> substr(p_to, j, 1))::integer, v_above[j + 1] + 1, v_row[j] + 1,
        case when i > 1 and j > 1 and substr(p_from, i - 1, 2) = reverse(substr(p_to, j - 1, 2)) then v_two_above[j - 1] + 1 end);
    end loop;
    v_two_above := v_above;
    v_above := v_row;
  end loop;
  return v_above[length(p_to) + 1];
end $$;
comment on function werkbank.edit_distance is 'Internal. How many characters must be added, dropped, changed or swapped to turn one text into another.';

create or replace function werkbank.check_job_keys(p_job jsonb) returns void language plpgsql as $$
declare
  c_known constant text[] := '{id, tenant, type, target_id, scope, executor, labels, timeout_secs, max_attempts, priority,
    run_at, retry_delay_secs, concurrency_key, needs, after, step, keep_key, dedupe, preview, revision,
    inputs, params, runtime, collect}';
  v_key text;
begin
  if jsonb_typeof(p_job) is distinct from 'object' then
    perform werkbank.refuse('job', 'must be a JSON object, but is ' || coalesce('of type ' || jsonb_typeof(p_job), 'null'));
  end if;
  for v_key in select left(jsonb_object_keys(p_job - c_known), 100) loop
    perform werkbank.refuse('job', format('unknown key %s%s', to_json(v_key), (
      select format(' (did you mean "%s"?)', name) from unnest(c_known) with ordinality known (name, place), lower(v_key) typed,
        lateral (select case when least(length(name), length(typed)) >= 3 and (name ^@ typed or typed ^@ name) then 1
          else werkbank.edit_distance(typed, name) end) near (edits)
      where edits <= greatest(1, length(typed) / 3) order by edits, place limit 1)));
  end loop;
  foreach v_key in array array['tenant', 'type', 'target_id'] loop
    if p_job ->> v_key is null then perform werkbank.refuse(v_key, 'is required'); end if;
  end loop;
end $$;

-- ==== sql/keys.sql

create or replace function werkbank.jobs_with_key(p_tenant text, p_key text, p_state text)
returns table (row_id tid, id text) language sql stable as $$
  -- The state is written as a range, which makes this an order that only live_jobs_by_key supplies. Stale statistics
  -- could otherwise make the planner read all of the tenant's ready jobs from live_jobs_ready.
  select l.ctid, l.id from werkbank.live_jobs l
  where l.tenant = p_tenant and l.concurrency_key = p_key and l.state between p_state and p_state
  order by l.state, l.lane, l.due_at, l.seq
$$;
comment on function werkbank.jobs_with_key is 'Internal. The jobs in one state that have a concurrency key.';

create or replace function werkbank.key_holder(p_tenant text, p_key text) returns text language plpgsql stable as $$
begin
  return (select id from werkbank.jobs_with_key(p_tenant, p_key, 'active') limit 1);
end $$;

create or replace function werkbank.park_jobs(p_tenant text, p_key text, p_except_row tid, p_except_chain bigint)
returns boolean language plpgsql as $$
declare
  -- Not a literal, which would let the planner read all of the tenant's ready jobs from live_jobs_ready.
  v_ready text := 'ready';
begin
  update werkbank.live_jobs set state = 'parked'
  where ctid = any(array(
    select l.ctid from werkbank.live_jobs l
    where l.tenant = p_tenant and l.concurrency_key = p_key and l.state = v_ready
      and (l.ctid = p_except_row or l.chain = p_except_chain) is not true
    order by l.lane, l.due_at, l.seq for update skip locked));
  return found;
end $$;
comment on function werkbank.park_jobs is 'Internal. Parks the ready jobs of a key, but for one row or one chain. Says whether there were any.';

create or replace function werkbank.park_if_held(p_tenant text, p_key text) returns void language plpgsql as $$
declare
  v_chain bigint;
begin
  if werkbank.key_holder(p_tenant, p_key) is null then
    v_chain := werkbank.chain_holding(p_tenant, p_key);
    if v_chain is null then return; end if;
  end if;
  if werkbank.park_jobs(p_tenant, p_key, null, v_chain) then
    -- The holder may be ending at this moment, in a transaction that cannot see these rows as parked.
    insert into werkbank.rechecks (tenant, concurrency_key) values (p_tenant, p_key);
  end if;
end $$;
comment on function werkbank.park_if_held is 'Internal. Parks the ready jobs that cannot have a key now, so that no lease walks past them.';

create or replace function werkbank.take_key(p_row tid, p_now timestamptz) returns boolean language plpgsql as $$
declare
  v_job werkbank.live_jobs := (select l from werkbank.live_jobs l where l.ctid = p_row);
  v_chain bigint := werkbank.chain_holding(v_job.tenant, v_job.concurrency_key);
begin
  -- An earlier job of the same lease had this key and parked this job, which moved its row.
  if v_job.id is null then return false; end if;

  if werkbank.key_holder(v_job.tenant, v_job.concurrency_key) is not null
    or v_chain is not null and v_chain is distinct from v_job.chain
  then
    perform werkbank.park_if_held(v_job.tenant, v_job.concurrency_key);
    return false;
  end if;
  if v_chain is null and v_job.chain is not null then
    if not werkbank.start_chain(p_row, p_now) then return false; end if;
  end if;
  -- This transaction makes the holder, so the holder's end will see these as parked.
  perform werkbank.park_jobs(v_job.tenant, v_job.concurrency_key, p_row, null);
  return true;
end $$;
comment on function werkbank.take_key is 'Internal. Says whether a locked job gets its key, and parks whoever must wait for it.';

create or replace function werkbank.take_keys(p_rows tid[], p_now timestamptz) returns tid[] language plpgsql as $$
declare
  v_job record;
  v_taken tid[] := '{}';
begin
  for v_job in
    -- Mostly nobody else has or wants the key, which one query finds out for the whole list.
    select u.row_id, (
      select l.concurrency_key is null or l.chain is null
        and (select true from werkbank.chain_keys c where c.tenant = l.tenant and c.concurrency_key = l.concurrency_key) is null
        and (select true from werkbank.jobs_with_key(l.tenant, l.concurrency_key, 'active') limit 1) is null
        and (select true from werkbank.jobs_with_key(l.tenant, l.concurrency_key, 'ready') where row_id <> l.ctid limit 1) is null
      from werkbank.live_jobs l where l.ctid = u.row_id) as is_unopposed
    from unnest(p_rows) u (row_id)
  loop
    if not v_job.is_unopposed then
      continue when not werkbank.take_key(v_job.row_id, p_now);
    end if;
    v_taken := v_taken || v_job.row_id;
  end loop;
  return v_taken;
end $$;
comment on function werkbank.take_keys is
  'Internal. Of locked jobs, gives those that have no key or get theirs. The caller holds the tenants'' lease locks.';

create or replace function werkbank.first_parked(p_tenant text, p_key text, p_from_lane bigint)
returns table (row_id tid, lane bigint) language sql stable as $$
  select l.ctid, l.lane from werkbank.live_jobs l
  where l.tenant = p_tenant and l.concurrency_key = p_key and l.state = 'parked' and l.lane >= p_from_lane
  order by l.lane, l.due_at, l.seq limit 1
$$;
comment on function werkbank.first_parked is 'Internal. The first parked job of a key in the next lane that has one.';

create or replace function werkbank.unpark(p_rows tid[], p_now timestamptz) returns boolean language plpgsql as $$
declare
  v_lane record;
  v_unparked integer := 0;
begin
  for v_lane in
    with unparked as (
      update werkbank.live_jobs set state = 'ready', ready_at = p_now, updated_at = p_now
      where ctid = any(array(
        select l.ctid from werkbank.live_jobs l where l.ctid = any(p_rows) and l.state = 'parked' for update skip locked))
      returning tenant, lane, id, due_at
    )
    select tenant, lane, min(id) as job_id, min(due_at) as due_at, count(*) as jobs from unparked group by tenant, lane
  loop
    perform werkbank.mark_lane(v_lane.tenant, v_lane.lane, v_lane.job_id, v_lane.due_at, p_now);
    v_unparked := v_unparked + v_lane.jobs;
  end loop;
  return v_unparked = cardinality(p_rows);
end $$;
comment on function werkbank.unpark is 'Internal. Returns parked jobs to their lanes. False if one was locked, or had changed.';

create or replace function werkbank.free_keys(p_tenants text[], p_keys text[], p_now timestamptz) returns void language plpgsql as $$
declare
  v_key record;
  v_next tid[] := '{}';
  v_settled boolean := current_setting('transaction_isolation') = 'read committed';
begin
  if v_settled then
    for v_key in
      select k.tenant, k.key,
        (select true from werkbank.jobs_with_key(k.tenant, k.key, 'active') limit 1) as has_holder,
        (select true from werkbank.chain_keys c where c.tenant = k.tenant and c.concurrency_key = k.key) as has_chain,
        -- One job of each lane, since the runners that are free may fit only some of the lanes.
        array(
          with recursive head as (
            select * from werkbank.first_parked(k.tenant, k.key, -9223372036854775807 - 1)
            union all
            select later.* from head, werkbank.first_parked(k.tenant, k.key, head.lane + 1) later
          )
          select row_id from head) as next
      from (select distinct * from unnest(p_tenants, p_keys) given (tenant, key)) k
    loop
      if v_key.has_holder then
        insert into werkbank.rechecks (tenant, concurrency_key) values (v_key.tenant, v_key.key);
      elsif v_key.has_chain then
        perform werkbank.continue_chain(v_key.tenant, v_key.key, p_now);
      else
        v_next := v_next || v_key.next;
      end if;
    end loop;
    if cardinality(v_next) > 0 then v_settled := werkbank.unpark(v_next, p_now); end if;
  end if;
  -- A row was locked, or this transaction's snapshot may be too old to show who waits.
  if not v_settled then insert into werkbank.rechecks (tenant, concurrency_key) select * from unnest(p_tenants, p_keys); end if;
end $$;
comment on function werkbank.free_keys is 'Internal. Lets in whoever is next for each of these concurrency keys, or leaves that to a recheck.';

create or replace function werkbank.free_key(p_tenant text, p_key text, p_now timestamptz) returns void language plpgsql as $$
begin
  perform werkbank.free_keys(array[p_tenant], array[p_key], p_now);
end $$;
comment on function werkbank.free_key is 'Internal. free_keys, for one key.';

-- ==== sql/lanes.sql

create or replace function werkbank.lane_of(p_job werkbank.jobs) returns bigint language sql stable as $$
  select hashtextextended(p_job.tenant, hashtextextended(p_job.executor, hashtextextended(p_job.type,
    hash_array_extended(p_job.labels, 0) # coalesce(hash_array_extended(p_job.features, 1), 0)
      # (p_job.priority * 2 + (p_job.concurrency_key is null)::integer))))
$$;

create or replace function werkbank.rarest_label(p_executor text, p_labels text[]) returns text language plpgsql stable as $$
begin
  if cardinality(p_labels) <= 1 then return coalesce(p_labels[1], ''); end if;
  return (
    select label from unnest(p_labels) label
    order by (
      select count(*) from (
        select from werkbank.lane_marks m where m.executor = p_executor and m.label = label.label and m.executor <> ''
        order by m.tenant, m.lane limit 20
      ) filed), label
    limit 1);
end $$;
comment on function werkbank.rarest_label is 'Internal. The label under which the fewest lanes are filed, or an empty text for no labels.';

create or replace function werkbank.mark_lane(p_tenant text, p_lane bigint, p_job_id text, p_due_at timestamptz, p_now timestamptz)
returns void language plpgsql as $$
declare
  v_mark werkbank.lane_marks;
  v_payload text;
begin
  -- The share lock keeps compact_lanes off the mark until this transaction's jobs are visible to it. That holds only
  -- under read committed. Old marks are left alone, so that a stream of writers cannot keep a head from advancing.
  if current_setting('transaction_isolation') = 'read committed' then
    select * into v_mark from werkbank.lane_marks m
    where m.tenant = p_tenant and m.lane = p_lane and (m.head_due_at, m.head_seq) <= (p_due_at, 0)
      and m.marked_at > clock_timestamp() - interval '1 second'
    order by m.id desc limit 1 for share skip locked;
  end if;

  if v_mark.id is null then
    insert into werkbank.lane_marks (tenant, lane, head_due_at, head_seq, marked_at, priority, keyed, executor, type,
      labels, label, features)
    select j.tenant, p_lane, p_due_at, 0, clock_timestamp(), j.priority, j.concurrency_key is not null, j.executor, j.type,
      j.labels, werkbank.rarest_label(j.executor, j.labels), coalesce(j.features, '{}')
    from werkbank.jobs j where j.tenant = p_tenant and j.id = p_job_id
    returning * into v_mark;
  end if;

  -- A payload names the lane, so that a server wakes one runner that fits. An empty one makes it check all lanes.
  v_payload := json_build_object('tenant', p_tenant, 'executor', v_mark.executor, 'type', v_mark.type,
    'labels', v_mark.labels, 'features', v_mark.features);
  perform pg_notify('werkbank', case when p_due_at <= p_now and octet_length(v_payload) < 7900 then v_payload else '' end);
end $$;

create or replace function werkbank.active_count(p_tenant text) returns integer language plpgsql stable as $$
begin
  -- Only live_jobs_active_by_tenant supplies this order, which keeps the planner off the primary key.
  return (
    select count(*) from (
      select from werkbank.live_jobs l where l.tenant = p_tenant and l.leased_at is not null order by l.leased_at
    ) active);
end $$;
comment on function werkbank.active_count is 'Internal. How many jobs of a tenant are leased or running.';

create or replace function werkbank.open_tenant(p_tenant text) returns table (max_active integer) language sql stable as $$
  -- LIMIT keeps this a look-up for each lane. As a join, it could be planned from the side of all tenants.
  select t.max_active from werkbank.tenants t
  where t.tenant = p_tenant and not t.paused and (t.max_active is null or t.max_active > werkbank.active_count(t.tenant))
  limit 1
$$;
comment on function werkbank.open_tenant is 'Internal. One row if the tenant is neither paused nor at its limit, and otherwise none.';

create or replace function werkbank.lanes_with_work(p_labels json) returns json language plpgsql
set search_path = pg_catalog, pg_temp set lock_timeout = '1s' set jit = off set plan_cache_mode = force_generic_plan
set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off
set enable_sort = off set enable_memoize = off
as $$
declare
  v_now timestamptz := clock_timestamp();
begin
  return (
    select json_build_object(
      'lanes', coalesce(
        json_agg(json_build_object('tenant', m.tenant, 'executor', m.executor, 'type', m.type, 'labels', m.labels,
          'features', m.features)) filter (where head.due_at <= v_now),
        '[]'),
      'next_due_ms', 1000 * extract(epoch from min(head.due_at) filter (where head.due_at > v_now) - v_now))
    from json_to_recordset(p_labels) asked (executor text, label text)
    cross join lateral (
      select * from werkbank.lane_marks m where m.executor = asked.executor and m.label = asked.label and m.executor <> '' order by m.tenant, m.lane
    ) m
    cross join lateral werkbank.open_tenant(m.tenant) tenant
    cross join lateral werkbank.first_ready(m.tenant, m.lane, m.head_due_at, m.head_seq) head);
end $$;
comment on function werkbank.lanes_with_work is
  'Internal. Of the lanes filed under these executors and labels, those with a job to lease now, and how long until the next delayed one is due.';

create or replace function werkbank.compact_lane(p_tenant text, p_lane bigint) returns void language plpgsql as $$
declare
  v_marks werkbank.lane_marks[];
  v_head record;
begin
  v_marks := array(
    select m from werkbank.lane_marks m where m.tenant = p_tenant and m.lane = p_lane order by m.id for update skip locked);
  if cardinality(v_marks) = 0 then return; end if;

  -- A new statement sees the jobs of every writer that relied on these marks.
  select head.due_at, head.seq into v_head
  from (select head_due_at, head_seq from unnest(v_marks) order by head_due_at, head_seq limit 1) earliest,
    werkbank.first_ready(p_tenant, p_lane, earliest.head_due_at, earliest.head_seq) head;
  if found then
    update werkbank.lane_marks m set head_due_at = v_head.due_at, head_seq = v_head.seq
    where m.tenant = p_tenant and m.lane = p_lane and m.id = v_marks[1].id;
    v_marks := v_marks[2:];
  end if;
  delete from werkbank.lane_marks m
  where m.tenant = p_tenant and m.lane = p_lane and m.id = any(array(select id from unnest(v_marks)));
end $$;
comment on function werkbank.compact_lane is 'Internal. Leaves a lane one mark, at its first ready job, or none if it is empty.';

create or replace function werkbank.compact_lanes(p_after json, p_limit integer) returns json language plpgsql
set search_path = pg_catalog, pg_temp set lock_timeout = '1s' set jit = off set plan_cache_mode = force_generic_plan
set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off
set enable_sort = off set enable_memoize = off
as $$
declare
  v_after_tenant text := coalesce(p_after ->> 'tenant', '');
  v_after_lane bigint := coalesce((p_after ->> 'lane')::bigint, 0);
  v_lane record;
  v_seen integer := 0;
begin
  for v_lane in
    select marked.tenant, marked.lane,
      marked.marks > 1 or (head.due_at, head.seq) is distinct from (marked.due_at, marked.seq) as is_stale
    from (
      select m.tenant, m.lane, count(*) as marks, min(m.head_due_at) as due_at, min(m.head_seq) as seq
      from werkbank.lane_marks m where (m.tenant, m.lane) > (v_after_tenant, v_after_lane)
      group by m.tenant, m.lane order by m.tenant, m.lane limit p_limit
    ) marked
    left join lateral werkbank.first_ready(marked.tenant, marked.lane, marked.due_at, marked.seq) head on true
  loop
    if v_lane.is_stale then perform werkbank.compact_lane(v_lane.tenant, v_lane.lane); end if;
    v_seen := v_seen + 1;
    if v_seen = p_limit then return json_build_object('tenant', v_lane.tenant, 'lane', v_lane.lane::text); end if;
  end loop;
  return null;
end $$;
comment on function werkbank.compact_lanes is
  'Internal. Compacts a batch of lanes, and says where to go on. Null means that the round is over.';

-- ==== sql/lease-lanes.sql

create or replace function werkbank.lanes_under(p_label text, p_request werkbank.lease_request, p_exhausted bigint[], p_now timestamptz)
returns werkbank.lane_quota[] language plpgsql as $$
declare
  -- The ranges of tenant names to read, in turn: those after the last one served, then from the first. No name holds
  -- a character below '!' or above '~'.
  v_firsts text[] := array[p_request.after_tenant || '!', ''];
  v_lasts text[] := array['~', p_request.after_tenant];
  v_lanes werkbank.lane_quota[] := '{}';
  v_lane werkbank.lane_quota;
  v_tenant text := '';
  v_tenants integer := 0;
begin
  if p_request.tenants is not null then
    v_firsts := p_request.tenants;
    if cardinality(v_firsts) > 1 then
      v_firsts := array(select name from unnest(v_firsts) name order by name collate "C" <= p_request.after_tenant, name collate "C");
    end if;
    v_lasts := v_firsts;
  end if;

  for v_lane in
    select m.tenant, m.lane, m.priority, m.keyed, tenant.max_active, head.due_at, head.seq
    from unnest(v_firsts, v_lasts) names (first, last)
    cross join lateral (
      select m.tenant, m.lane, min(m.priority) as priority, bool_or(m.keyed) as keyed,
        min(m.head_due_at) as due_at, (array_agg(m.head_seq order by m.head_due_at, m.head_seq))[1] as seq
      from werkbank.lane_marks m
      where m.executor = p_request.executor and m.label = p_label and m.executor <> '' and m.tenant between names.first and names.last
        and m.labels <@ p_request.labels and m.features <@ p_request.features
        and (p_request.types is null or m.type = any(p_request.types))
        and m.head_due_at <= p_now and m.lane <> all(p_exhausted)
      group by m.tenant, m.lane order by m.tenant, m.lane
    ) m
    cross join lateral werkbank.open_tenant(m.tenant) tenant
    cross join lateral werkbank.first_ready(m.tenant, m.lane, m.due_at, m.seq) head
    where head.due_at <= p_now
  loop
    if v_lane.tenant <> v_tenant then
      -- Each tenant gets at least one job, so further tenants must wait for the next lease.
      exit when v_tenants = p_request.max;
      v_tenants := v_tenants + 1;
      v_tenant := v_lane.tenant;
    end if;
    v_lanes := v_lanes || v_lane;
  end loop;
  return v_lanes;
end $$;
comment on function werkbank.lanes_under is
  'Internal. The lanes filed under one label that have a due job for this runner, of the tenants whose turn is next.';

create or replace function werkbank.open_lanes(p_request werkbank.lease_request, p_exhausted bigint[], p_now timestamptz)
returns werkbank.lane_quota[] language plpgsql as $$
declare
  v_label text;
  v_lanes werkbank.lane_quota[] := '{}';
begin
  foreach v_label in array p_request.labels || ''::text loop
    v_lanes := v_lanes || werkbank.lanes_under(v_label, p_request, p_exhausted, p_now);
  end loop;
  if cardinality(v_lanes) = 0 then return v_lanes; end if;
  if cardinality(v_lanes) = 1 then
    v_lanes[1].turn := 1;
    v_lanes[1].quota := p_request.max;
    return v_lanes;
  end if;

  -- The tenants share the batch equally, and those who come first get what is left over.
  return array(
    select row(tenant, lane, priority, keyed, max_active, head_due_at, head_seq, place,
      p_request.max / tenants + (place <= p_request.max % tenants)::integer)::werkbank.lane_quota
    from (
      select *, max(place) over () as tenants from (
        select *, dense_rank() over (order by tenant <= p_request.after_tenant, tenant) as place
        -- A lane's marks may be filed under different labels. The earliest head counts.
        from (select distinct on (tenant, lane) * from unnest(v_lanes) order by tenant, lane, head_due_at, head_seq) lanes
      ) ranked where place <= p_request.max
    ) counted);
end $$;
comment on function werkbank.open_lanes is
  'Internal. The lanes with a due job for this runner, each with its tenant''s turn, and its tenant''s share as its quota.';

create or replace function werkbank.apply_limits(p_lanes werkbank.lane_quota[], p_may_wait boolean)
returns werkbank.lane_quota[] language plpgsql as $$
declare
  v_lock integer;
  v_refused integer[] := '{}';
begin
  -- Leases that must count a tenant's active jobs or check its keys do so one at a time. All tenants share 64 locks,
  -- which bounds how many one lease holds. It waits for them in order, and only while it holds none.
  for v_lock in select distinct hashtext(tenant) & 63 from unnest(p_lanes) where keyed or max_active is not null order by 1 loop
    if p_may_wait then
      perform pg_advisory_xact_lock(hashtext('werkbank.gate'), v_lock);
    elsif not pg_try_advisory_xact_lock(hashtext('werkbank.gate'), v_lock) then
      v_refused := v_refused || v_lock;
    end if;
  end loop;

  return array(
    select row(q.tenant, q.lane, q.priority, q.keyed, q.max_active, q.head_due_at, q.head_seq, q.turn, case
      when hashtext(q.tenant) & 63 = any(v_refused) then null
      when q.max_active is null then q.quota
      else nullif(greatest(0, least(q.quota, q.max_active - werkbank.active_count(q.tenant))), 0)
    end)::werkbank.lane_quota
    from unnest(p_lanes) q);
end $$;
comment on function werkbank.apply_limits is 'Internal. Takes the tenants'' lease locks, and cuts quotas to what max_active leaves.';

create or replace function werkbank.split_shares(p_lanes werkbank.lane_quota[], p_now timestamptz)
returns werkbank.lane_quota[] language plpgsql as $$
begin
  if cardinality(p_lanes) = (select max(turn) from unnest(p_lanes)) then return p_lanes; end if;
  -- Nothing is locked here, so that a lease never hides from others the jobs that it will not take.
  return array(
    select row(tenant, lane, priority, keyed, max_active, head_due_at, head_seq, turn,
      case when count(seq) > 0 then count(seq) filter (where place <= quota) end)::werkbank.lane_quota
    from (
      select q.*, job.seq,
        row_number() over (partition by q.turn order by job.seq is null, q.priority desc, job.due_at, job.seq) as place
      from unnest(p_lanes) q
      left join lateral (
        select l.due_at, l.seq from werkbank.live_jobs l
        where l.state = 'ready' and l.tenant = q.tenant and l.lane = q.lane
          and (l.due_at, l.seq) >= (q.head_due_at, q.head_seq) and l.due_at <= p_now
        order by l.due_at, l.seq limit coalesce(q.quota, 0)
      ) job on true
    ) ranked
    group by tenant, lane, priority, keyed, max_active, head_due_at, head_seq, turn);
end $$;
comment on function werkbank.split_shares is
  'Internal. Splits each tenant''s share between its lanes: highest priority, then longest due, then first enqueued.';

-- ==== sql/lease.sql

create or replace function werkbank.lock_lane(p_lane werkbank.lane_quota, p_now timestamptz)
returns table (row_id tid, due_at timestamptz, seq bigint, bytes integer) language sql stable as $$
  select l.ctid, l.due_at, l.seq, l.details_bytes from werkbank.live_jobs l
  where l.state = 'ready' and l.tenant = p_lane.tenant and l.lane = p_lane.lane
    and (l.due_at, l.seq) >= (p_lane.head_due_at, p_lane.head_seq) and l.due_at <= p_now
  order by l.due_at, l.seq limit coalesce(p_lane.quota, 0)
  for update skip locked
$$;
comment on function werkbank.lock_lane is 'Internal. Locks a lane''s quota of due jobs from its head, passing over those that another lease has locked.';

create or replace function werkbank.lock_jobs(p_lanes werkbank.lane_quota[], p_now timestamptz,
  out rows tid[], out bytes bigint, out exhausted bigint[]) language plpgsql as $$
declare
  v_only werkbank.lane_quota := p_lanes[1];
begin
  -- The jobs of a single lane are in order already, and most leases have a single lane.
  if cardinality(p_lanes) = 1 then
    select coalesce(array_agg(job.row_id), '{}'), coalesce(sum(job.bytes), 0) into rows, bytes
    from werkbank.lock_lane(v_only, p_now) job;
    exhausted := case when cardinality(rows) < coalesce(v_only.quota, 1) then array[v_only.lane] else '{}' end;
    return;
  end if;

  with locked as materialized (
    select q.lane, q.quota, q.turn, job.row_id, job.bytes,
      row_number() over (partition by q.turn order by job.seq is null, q.priority desc, job.due_at, job.seq) as place
    from unnest(p_lanes) q left join lateral werkbank.lock_lane(q, p_now) job on true
  )
  select
    -- The first job of each tenant, then the second of each, and so on.
    array(select row_id from locked where row_id is not null order by place, turn),
    (select coalesce(sum(locked.bytes), 0) from locked),
    array(select lane from locked group by lane, quota having count(row_id) < coalesce(quota, 1))
  into rows, bytes, exhausted;
end $$;
comment on function werkbank.lock_jobs is
  'Internal. Locks each lane''s quota. Gives the rows in the order of the reply, their size, and the lanes that fell short.';

create or replace function werkbank.rows_that_fit(p_rows tid[], p_bytes bigint) returns tid[] language sql stable as $$
  select array(
    select row_id from (
      select row_id, place, sum(bytes) over (order by place) - bytes as bytes_before
      from (
        select u.row_id, u.place, (select l.details_bytes from werkbank.live_jobs l where l.ctid = u.row_id) as bytes
        from unnest(p_rows) with ordinality u (row_id, place)
      ) sized
    ) summed
    where bytes_before < p_bytes order by place)
$$;
comment on function werkbank.rows_that_fit is 'Internal. The first jobs of a list, up to the one that takes it past the given size.';

create or replace function werkbank.activate_jobs(p_rows tid[], p_request werkbank.lease_request, p_taken integer, p_now timestamptz)
returns werkbank.lease[] language plpgsql as $$
declare
  v_leases werkbank.lease[];
begin
  with activated as (
    update werkbank.live_jobs l
    set state = 'active', attempts = l.attempts + 1, runner_id = p_request.runner_id, lease_request = p_request.request,
      lease_token = substr(p_request.secrets, 16 * (p_taken + u.place::integer) - 15, 16),
      lease_place = p_taken + u.place, leased_at = p_now, updated_at = p_now,
      lease_ttl_secs = p_request.ttl_secs, lease_expires_at = p_now + make_interval(secs => p_request.ttl_secs)
    from unnest(p_rows) with ordinality u (row_id, place) where l.ctid = u.row_id
    returning row(l.tenant, l.id, l.lease_token, l.attempts, greatest(l.due_at, l.ready_at))::werkbank.lease as lease
  )
  select array(select lease from activated) into v_leases;
  return v_leases;
end $$;
comment on function werkbank.activate_jobs is 'Internal. Gives locked jobs to a runner. p_taken counts those that this request already has.';

create or replace function werkbank.take_jobs(p_request werkbank.lease_request, p_now timestamptz)
returns werkbank.lease[] language plpgsql as $$
declare
  v_wanted constant integer := p_request.max;
  v_leases werkbank.lease[] := '{}';
  v_exhausted bigint[] := '{}';
  -- Large jobs make a batch smaller, so that its reply fits in memory.
  v_bytes_left bigint := 16 * 1024 * 1024;
  v_holds_locks boolean := false;
  v_lanes werkbank.lane_quota[];
  v_lane werkbank.lane_quota;
  v_has_keys boolean;
  v_has_limits boolean;
  v_locked record;
  v_rows tid[];
begin
  while p_request.max > 0 and v_bytes_left > 0 loop
    -- 1. Which lanes fit, and how many jobs each may give.
    v_lanes := werkbank.open_lanes(p_request, v_exhausted, p_now);
    exit when cardinality(v_lanes) = 0;
    v_has_keys := false;
    v_has_limits := false;
    foreach v_lane in array v_lanes loop
      v_has_keys := v_has_keys or v_lane.keyed;
      v_has_limits := v_has_limits or v_lane.max_active is not null;
    end loop;
    if v_has_keys or v_has_limits then
      v_lanes := werkbank.apply_limits(v_lanes, p_may_wait => not v_holds_locks);
      v_holds_locks := true;
    end if;
    if cardinality(v_lanes) > 1 then v_lanes := werkbank.split_shares(v_lanes, p_now); end if;

    -- 2. Lock that many. A lane that falls short is left out of the next round.
    v_locked := werkbank.lock_jobs(v_lanes, p_now);
    v_rows := v_locked.rows;
    v_exhausted := v_exhausted || v_locked.exhausted;

    -- 3. Leave out what is too large for the reply, and what must wait for its concurrency key.
    if v_locked.bytes > v_bytes_left then v_rows := werkbank.rows_that_fit(v_rows, v_bytes_left); end if;
    v_bytes_left := v_bytes_left - v_locked.bytes;
    if v_has_keys then v_rows := werkbank.take_keys(v_rows, p_now); end if;

    -- 4. Activate the rest. The next round starts with the tenant after the last one served.
    v_leases := v_leases || werkbank.activate_jobs(v_rows, p_request, cardinality(v_leases), p_now);
    p_request.max := v_wanted - cardinality(v_leases);
    p_request.after_tenant := coalesce(v_leases[cardinality(v_leases)].tenant, p_request.after_tenant);
  end loop;
  return v_leases;
end $$;
comment on function werkbank.take_jobs is 'Internal. Activates up to max jobs for a runner, and gives their leases in order.';

create or replace function werkbank.renew_request(p_request werkbank.lease_request, p_now timestamptz)
returns werkbank.lease[] language plpgsql as $$
declare
  v_leases werkbank.lease[];
begin
  with renewed as (
    update werkbank.live_jobs l
    set lease_ttl_secs = p_request.ttl_secs, lease_expires_at = p_now + make_interval(secs => p_request.ttl_secs),
      updated_at = p_now
    where l.state = 'active' and l.lease_request = p_request.request and l.runner_id = p_request.runner_id
      and (p_request.tenants is null or l.tenant = any(p_request.tenants))
    returning l.lease_place, row(l.tenant, l.id, l.lease_token, l.attempts, greatest(l.due_at, l.ready_at))::werkbank.lease as lease
  )
  select array_agg(lease order by lease_place) into v_leases from renewed;
  return v_leases;
end $$;
comment on function werkbank.renew_request is 'Internal. Renews and gives the live leases of a request that is repeated. Null if it has none.';

create or replace function werkbank.record_runner(p_request werkbank.lease_request, p_now timestamptz) returns void language plpgsql as $$
begin
  insert into werkbank.runners (tenant, runner_id, executor, labels, types, features, first_seen_at, last_seen_at)
  select distinct tenant, p_request.runner_id, p_request.executor, p_request.labels, p_request.types, p_request.features,
    p_now, p_now
  from unnest(coalesce(p_request.tenants, '{*}')) tenant order by tenant
  on conflict on constraint runners_pkey do update
  set (executor, labels, types, features, last_seen_at)
    = (excluded.executor, excluded.labels, excluded.types, excluded.features, excluded.last_seen_at);
end $$;
comment on function werkbank.record_runner is 'Internal. Notes what a runner offers, and that it was seen.';

create or replace function werkbank.grant_leases(p_request werkbank.lease_request, p_record_runner boolean, p_now timestamptz)
returns werkbank.lease[] language plpgsql as $$
declare
  v_found record;
  v_leases werkbank.lease[];
begin
  if p_record_runner then perform werkbank.record_runner(p_request, p_now); end if;

  -- Three rare cases, found with one query.
  select exists(select from werkbank.live_jobs l where l.state = 'active' and l.lease_request = p_request.request) as is_repeat,
    exists(select from werkbank.drained_runners d where d.runner_id = p_request.runner_id) as is_drained,
    (select id from werkbank.rechecks order by id limit 1) is not null as has_rechecks
  into v_found;

  if v_found.is_repeat then v_leases := werkbank.renew_request(p_request, p_now); end if;
  if v_leases is not null or v_found.is_drained then return coalesce(v_leases, '{}'); end if;
  -- A few, so that a job which a race left waiting starts at once. Long lists are left to the servers' upkeep.
  if v_found.has_rechecks then perform werkbank.run_rechecks(20, p_now); end if;
  return werkbank.take_jobs(p_request, p_now);
end $$;
comment on function werkbank.grant_leases is 'Internal. Leases jobs to a runner, or gives the live leases of a request that it repeats.';

create or replace function werkbank.lease_batch(p_request werkbank.lease_request, p_record_runner boolean, p_now timestamptz)
returns json language plpgsql
set search_path = pg_catalog, pg_temp set lock_timeout = '1s' set jit = off set plan_cache_mode = force_generic_plan
set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off
set enable_sort = off set enable_memoize = off set timezone = 'UTC'
as $$
declare
  -- A repeat must wait for the request that it repeats, and only then read the clock.
  v_locked text := pg_advisory_xact_lock(p_request.request);
  v_now timestamptz := coalesce(p_now, clock_timestamp());
  v_leases werkbank.lease[] := werkbank.grant_leases(p_request, p_record_runner, v_now);
begin
  if cardinality(v_leases) = 0 then return '{"id": []}'; end if;
  -- A list for each field costs far less than an object for each job, which made a drain 10% dearer for Postgres.
  return (
    select to_json(fields) from (
      select array_agg(encode(lease.token, 'hex')) as secret, array_agg(lease.attempt) as attempt,
        array_agg((1000 * date_part('epoch', v_now - lease.ready_at))::bigint) as waited_ms,
        array_agg(j.tenant) as tenant, array_agg(j.id) as id, array_agg(j.type) as type,
        array_agg(j.target_id) as target_id, array_agg(j.scope) as scope, array_agg(j.timeout_secs) as timeout_secs,
        array_agg(j.max_attempts) as max_attempts, array_agg(j.priority) as priority,
        array_agg(j.concurrency_key) as concurrency_key, array_agg(j.details) as details,
        -- The fields that most jobs leave out, as one object for each job that has any.
        array_agg(case when cardinality(j.labels) + cardinality(j.needs) > 0 or num_nonnulls(j.run_at, j.retry_delay_secs, j.step,
            j.after_jobs, j.keep_key, j.dedupe, j.preview, j.revision, j.trace) > 0
          then json_build_object('labels', j.labels, 'needs', j.needs, 'run_at', j.run_at, 'retry_delay_secs', j.retry_delay_secs,
            'step', j.step, 'after_jobs', j.after_jobs, 'keep_key', j.keep_key, 'dedupe', j.dedupe, 'preview', j.preview,
            'revision', j.revision, 'trace', j.trace) end) as others
      from unnest(v_leases) lease
      -- OFFSET 0 keeps this a look-up by key for each lease, in their order.
      cross join lateral (select * from werkbank.jobs j where j.tenant = lease.tenant and j.id = lease.id offset 0) j
    ) fields);
end $$;
comment on function werkbank.lease_batch is 'Internal. What a server calls to lease jobs. Answers each lease with its job.';

-- ==== sql/logs.sql

create or replace function werkbank.append_log(p_tenant text, p_id text, p_token bytea, p_seq integer, p_text text, p_max_bytes integer, p_cut_mark text)
returns text language plpgsql
set search_path = pg_catalog, pg_temp set lock_timeout = '1s' set jit = off set plan_cache_mode = force_generic_plan
set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off
set enable_sort = off set enable_memoize = off
as $$
declare
  v_lock record := werkbank.lock_lease(p_tenant, p_id, p_token);
  v_bytes bytea := convert_to(p_text, 'UTF8');
  v_attempt integer;
  v_room integer;
begin
  if v_lock.refusal is not null then return v_lock.refusal; end if;
  select attempts, p_max_bytes - coalesce(log_bytes, 0) into v_attempt, v_room from werkbank.live_jobs where ctid = v_lock.row_id;
  if v_room < 0 or p_text = '' then return 'skipped'; end if;

  if length(v_bytes) > v_room then
    -- Back to the start of a character.
    while get_byte(v_bytes, v_room) & 192 = 128 loop v_room := v_room - 1; end loop;
    p_text := convert_from(substring(v_bytes for v_room), 'UTF8') || p_cut_mark;
  end if;
  insert into werkbank.job_logs (tenant, job_id, attempt, seq, text) values (p_tenant, p_id, v_attempt, p_seq, p_text)
  on conflict do nothing;
  if not found then return 'skipped'; end if;

  update werkbank.live_jobs set log_bytes = coalesce(log_bytes, 0) + length(v_bytes) where ctid = v_lock.row_id;
  return 'appended';
end $$;

-- ==== sql/needs.sql

create or replace function werkbank.open_needs_of(p_tenant text, p_job_id text)
returns table (row_id tid, need_id text) language sql stable as $$
  select n.ctid, n.need_id from werkbank.open_needs n
  where n.tenant = p_tenant and n.job_id between p_job_id and p_job_id order by n.job_id, n.need_id
$$;
comment on function werkbank.open_needs_of is 'Internal. The jobs that a job still waits for.';

create or replace function werkbank.jobs_waiting_for(p_tenant text, p_need_id text)
returns table (job_id text, any_status boolean) language sql stable as $$
  select n.job_id, n.any_status from werkbank.open_needs n
  where n.tenant = p_tenant and n.need_id between p_need_id and p_need_id order by n.need_id, n.job_id
$$;
comment on function werkbank.jobs_waiting_for is 'Internal. The jobs that still wait for a job.';

create or replace function werkbank.link_needs(p_job werkbank.jobs, p_field text) returns void language plpgsql as $$
declare
  v_need record;
begin
  for v_need in
    select id, 'needs' as field from unnest(p_job.needs) id union all select id, 'after' from unnest(p_job.after_jobs) id
  loop
    -- Needs must never form a circle, so an id names no later job of the batch. The server has checked the steps of
    -- a submission, and retries are linked as the jobs that they repeat were.
    if not exists(
      select from werkbank.jobs j
      where j.tenant = p_job.tenant and j.id = v_need.id and j.seq <> p_job.seq
        and (j.seq not between p_job.seq and p_job.seq | 8191 or coalesce(j.step, j.retry_of) is not null)
    ) then
      perform werkbank.refuse(p_field || v_need.field,
        format('job "%s" does not exist: it is neither a step of this submission nor the id of an earlier job', v_need.id));
    end if;
    insert into werkbank.open_needs (tenant, need_id, job_id, any_status)
    values (p_job.tenant, v_need.id, p_job.id, v_need.field = 'after') on conflict do nothing;
  end loop;
end $$;
comment on function werkbank.link_needs is 'Internal. Records what a new job waits for, or refuses it.';

create or replace function werkbank.watch_needs(p_jobs werkbank.jobs[], p_now timestamptz) returns void language plpgsql as $$
declare
  v_batch bigint := p_jobs[1].seq / 8192;
  v_need record;
  v_budget integer := 1000;
  -- An old snapshot may show needs of other jobs as open that have since been settled, so it judges only its own.
  v_only text[] := case when current_setting('transaction_isolation') <> 'read committed'
    then array(select id from unnest(p_jobs)) end;
begin
  for v_need in select distinct j.tenant, need as id from unnest(p_jobs) j, unnest(j.needs || j.after_jobs) need loop
    if exists(select from werkbank.finished_jobs f where f.tenant = v_need.tenant and f.id = v_need.id) then
      v_budget := werkbank.settle_needs(v_need.tenant, array[v_need.id], v_budget, p_now, v_only);
    elsif (select j.seq / 8192 from werkbank.jobs j where j.tenant = v_need.tenant and j.id = v_need.id) <> v_batch then
      -- It may end before this transaction commits, blind to the new jobs. Locking it would hold up its runner.
      insert into werkbank.rechecks (tenant, job_id) values (v_need.tenant, v_need.id);
    end if;
  end loop;
end $$;
comment on function werkbank.watch_needs is 'Internal. Settles the needs of new jobs that are final already, and sees that the others will be.';

create or replace function werkbank.wait_until_final(p_tenant text, p_id text, p_others text[]) returns void language plpgsql as $$
begin
  update werkbank.live_jobs l set state = 'needs' where l.tenant = p_tenant and l.id = p_id;
  with linked as (
    insert into werkbank.open_needs (tenant, need_id, job_id, any_status)
    select p_tenant, other, p_id, true from unnest(p_others) other on conflict do nothing
    returning need_id
  )
  insert into werkbank.rechecks (tenant, job_id) select p_tenant, need_id from linked;
end $$;
comment on function werkbank.wait_until_final is 'Internal. Makes a locked, queued job wait for others to end, as if they were in its after.';

create or replace function werkbank.settle_need(p_tenant text, p_need_id text, p_job_id text, p_failure text, p_now timestamptz)
returns text language plpgsql as $$
declare
  v_job record;
begin
  -- Needs change only under the waiting job's lock, so two that end at once cannot each leave it to the other.
  select l.ctid, l.lane, l.due_at, l.concurrency_key into v_job from werkbank.live_jobs l
  where l.tenant = p_tenant and l.id = p_job_id for update skip locked;
  if not found then return 'locked'; end if;
  delete from werkbank.open_needs n where n.tenant = p_tenant and n.need_id = p_need_id and n.job_id = p_job_id;
  if not found then return 'settled'; end if;

  if p_failure is not null then
    perform werkbank.finish_jobs(array[row(v_job.ctid, p_tenant, p_job_id, 'cancelled',
      format('needs job "%s", which ended as %s', p_need_id, p_failure), null, null, null)::werkbank.ending], p_now);
    return 'cancelled';
  end if;

  perform from werkbank.open_needs_of(p_tenant, p_job_id) limit 1;
  if not found then
    update werkbank.live_jobs set state = 'ready', ready_at = p_now, updated_at = p_now where ctid = v_job.ctid;
    perform werkbank.mark_lane(p_tenant, v_job.lane, p_job_id, v_job.due_at, p_now);
    if v_job.concurrency_key is not null then perform werkbank.park_if_held(p_tenant, v_job.concurrency_key); end if;
  end if;
  return 'settled';
end $$;
comment on function werkbank.settle_need is
  'Internal. Tells one job that a need has ended. p_failure is the status that cancels it, if any. Answers settled, cancelled or locked.';

create or replace function werkbank.settle_needs(p_tenant text, p_ended text[], p_budget integer, p_now timestamptz, p_only text[] default null)
returns integer language plpgsql as $$
declare
  -- p_ended grows as jobs are cancelled. It is a list and not recursion, since needs may be deeper than the stack.
  v_done integer := 0;
  v_need text;
  v_status text;
  v_waiting record;
  v_come_back boolean;
begin
  while v_done < cardinality(p_ended) loop
    v_done := v_done + 1;
    v_need := p_ended[v_done];
    v_status := null;
    v_come_back := false;

    for v_waiting in
      select * from werkbank.jobs_waiting_for(p_tenant, v_need) where p_only is null or job_id = any(p_only) limit p_budget + 1
    loop
      if p_budget = 0 then
        v_come_back := true;
        exit;
      end if;
      p_budget := p_budget - 1;
      v_status := coalesce(v_status,
        (select f.status from werkbank.finished_jobs f where f.tenant = p_tenant and f.id = v_need), 'unknown');
      case werkbank.settle_need(p_tenant, v_need, v_waiting.job_id,
        case when not v_waiting.any_status then nullif(v_status, 'succeeded') end, p_now)
        when 'cancelled' then p_ended := p_ended || v_waiting.job_id;
        when 'locked' then v_come_back := true;
        else null;
      end case;
    end loop;
    if v_come_back then insert into werkbank.rechecks (tenant, job_id) values (p_tenant, v_need); end if;
  end loop;
  return p_budget;
end $$;
comment on function werkbank.settle_needs is
  'Internal. Lets in or cancels up to p_budget jobs that waited for these, and for those that it cancels. The rest is left in rechecks. Returns what is left of the budget.';

-- ==== sql/rechecks.sql

create or replace function werkbank.run_rechecks(p_limit integer, p_now timestamptz) returns boolean language plpgsql as $$
declare
  v_note record;
  v_job_id text;
  v_notes integer := 0;
  v_budget integer := p_limit;
begin
  for v_note in
    with taken as (
      delete from werkbank.rechecks
      where id = any(array(select id from werkbank.rechecks order by id limit p_limit for update skip locked))
      returning tenant, job_id, concurrency_key
    )
    select tenant, job_id, concurrency_key, count(*) as copies from taken group by tenant, job_id, concurrency_key
  loop
    v_notes := v_notes + v_note.copies;
    v_job_id := coalesce(v_note.job_id, werkbank.key_holder(v_note.tenant, v_note.concurrency_key));
    -- A job that can be locked will end after this transaction, and will then see all that waits for it.
    perform from werkbank.live_jobs l
    where l.tenant = v_note.tenant and l.id = v_job_id and (v_note.job_id is not null or l.lease_token is not null)
    for share skip locked;
    continue when found;

    if v_note.job_id is null then
      perform werkbank.free_key(v_note.tenant, v_note.concurrency_key, p_now);
    elsif exists(select from werkbank.live_jobs l where l.tenant = v_note.tenant and l.id = v_job_id) then
      insert into werkbank.rechecks (tenant, job_id) values (v_note.tenant, v_job_id);
    else
      v_budget := werkbank.settle_needs(v_note.tenant, array[v_job_id], v_budget, p_now);
    end if;
  end loop;
  return v_notes = p_limit or v_budget = 0;
end $$;
comment on function werkbank.run_rechecks is 'Internal. Works through a batch of rechecks, and says whether the batch was full.';

create or replace function werkbank.recheck_batch(p_limit integer, p_now timestamptz) returns boolean language plpgsql
set search_path = pg_catalog, pg_temp set lock_timeout = '1s' set jit = off set plan_cache_mode = force_generic_plan
set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off
set enable_sort = off set enable_memoize = off
as $$
begin
  return werkbank.run_rechecks(p_limit, coalesce(p_now, clock_timestamp()));
end $$;
comment on function werkbank.recheck_batch is 'Internal. What a server calls to run rechecks. Says whether more may be waiting.';

-- ==== sql/reorder.sql

create or replace function werkbank.move_job(p_tenant text, p_id text, p_priority integer, p_due_by timestamptz, p_now timestamptz)
returns boolean language plpgsql as $$
declare
  v_job werkbank.live_jobs;
begin
  perform from werkbank.live_jobs l where l.tenant = p_tenant and l.id = p_id and l.state <> 'active' for update;
  if not found then return false; end if;

  if p_priority is not null then
    update werkbank.jobs j set priority = p_priority where j.tenant = p_tenant and j.id = p_id;
  end if;
  update werkbank.live_jobs l
  set due_at = least(l.due_at, p_due_by), updated_at = p_now, state = case l.state when 'parked' then 'ready' else l.state end,
    lane = (select werkbank.lane_of(j) from werkbank.jobs j where j.tenant = p_tenant and j.id = p_id)
  where l.tenant = p_tenant and l.id = p_id
  returning * into v_job;
  if v_job.state = 'needs' then return true; end if;

  perform werkbank.mark_lane(p_tenant, v_job.lane, p_id, v_job.due_at, p_now);
  -- Others with its key may be parked behind it in the lane that it left.
  if v_job.concurrency_key is not null then perform werkbank.free_key(p_tenant, v_job.concurrency_key, p_now); end if;
  return true;
end $$;
comment on function werkbank.move_job is 'Internal. Gives a queued job another priority or an earlier due time. False for any other job.';

create or replace function werkbank.set_job_priority(p_tenant text, p_id text, p_priority integer, p_now timestamptz)
returns boolean language plpgsql
set search_path = pg_catalog, pg_temp set lock_timeout = '1s' set jit = off set plan_cache_mode = force_generic_plan
set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off
set enable_sort = off set enable_memoize = off
as $$
begin
  if (p_priority between -100 and 100) is not true then
    perform werkbank.refuse('priority', 'must be a whole number from -100 to 100');
  end if;
  return werkbank.move_job(p_tenant, p_id, p_priority, null, coalesce(p_now, clock_timestamp()));
end $$;
comment on function werkbank.set_job_priority is 'Internal. Changes a queued job''s priority. False for any other job.';

create or replace function werkbank.run_job_now(p_tenant text, p_id text, p_now timestamptz) returns boolean language plpgsql
set search_path = pg_catalog, pg_temp set lock_timeout = '1s' set jit = off set plan_cache_mode = force_generic_plan
set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off
set enable_sort = off set enable_memoize = off
as $$
declare
  v_now timestamptz := coalesce(p_now, clock_timestamp());
begin
  return werkbank.move_job(p_tenant, p_id, null, v_now, v_now);
end $$;
comment on function werkbank.run_job_now is 'Internal. Ends a queued job''s wait for its run_at or its retry delay. False for any other job.';

-- ==== sql/repairs.sql

create or replace function werkbank.retry(tenant text, id text) returns text language sql
security definer set search_path = pg_catalog, pg_temp as $$
  select werkbank.retry_job(tenant, id, 'refuse', null, null)
$$;
comment on function werkbank.retry is
  'Queues a copy of a final job, and returns its id. An unknown job raises SQLSTATE WB404, and one that is not final or lacks a need WB409.';

create or replace function werkbank.assert_job_exists(p_tenant text, p_id text) returns void language plpgsql as $$
begin
  if not exists(select from werkbank.jobs where tenant = p_tenant and id = p_id) then
    raise exception 'id: job "%" does not exist in tenant "%"', p_id, p_tenant using errcode = 'WB404';
  end if;
end $$;
comment on function werkbank.assert_job_exists is 'Internal. Raises the error for an unknown job, so that a typing slip is noticed.';

create or replace function werkbank.set_priority(tenant text, id text, priority integer) returns boolean language plpgsql
security definer set search_path = pg_catalog, pg_temp as $$
begin
  perform werkbank.assert_job_exists(tenant, id);
  if not werkbank.set_job_priority(tenant, id, priority, null) then return false; end if;
  perform werkbank.record_job_event(tenant, 'job.reprioritised', id, jsonb_build_object('priority', priority));
  return true;
end $$;
comment on function werkbank.set_priority is
  'Gives a queued job a priority from -100 to 100. False for a job that is active or final. An unknown job raises SQLSTATE WB404.';

create or replace function werkbank.run_now(tenant text, id text) returns boolean language plpgsql
security definer set search_path = pg_catalog, pg_temp as $$
begin
  perform werkbank.assert_job_exists(tenant, id);
  if not werkbank.run_job_now(tenant, id, null) then return false; end if;
  perform werkbank.record_job_event(tenant, 'job.hastened', id, '{}');
  return true;
end $$;
comment on function werkbank.run_now is
  'Ends a queued job''s wait for its run_at or its retry. False for a job that is active or final. An unknown job raises SQLSTATE WB404.';

create or replace function werkbank.drain_runner(runner_id text) returns boolean language plpgsql
security definer set search_path = pg_catalog, pg_temp as $$
begin
  perform werkbank.read_key(coalesce(to_jsonb(runner_id), 'null'), 'runner_id');
  -- Not an error, since a runner may be drained before it first starts.
  if not exists(select from werkbank.runners r where r.runner_id = drain_runner.runner_id) then
    raise warning 'runner_id: no runner named "%" was seen in the last 30 days', runner_id;
  end if;
  insert into werkbank.drained_runners (runner_id) values (drain_runner.runner_id) on conflict do nothing;
  if not found then return false; end if;
  perform werkbank.record_event(null, 'runner.drained', runner_id);
  return true;
end $$;
comment on function werkbank.drain_runner is
  'Lets every runner of this name finish its jobs, and leases it no more. False if it was drained already.';

create or replace function werkbank.undrain_runner(runner_id text) returns boolean language plpgsql
security definer set search_path = pg_catalog, pg_temp as $$
begin
  delete from werkbank.drained_runners d where d.runner_id = undrain_runner.runner_id;
  if not found then return false; end if;
  perform werkbank.record_event(null, 'runner.undrained', runner_id);
  perform pg_notify('werkbank', '');
  return true;
end $$;
comment on function werkbank.undrain_runner is 'Undoes drain_runner. False if the runner was not drained.';

create or replace function werkbank.set_tenant_paused(p_tenant text, p_paused boolean) returns boolean language plpgsql as $$
begin
  update werkbank.tenants set paused = p_paused where tenant = p_tenant and paused <> p_paused;
  if found then return true; end if;
  if not exists(select from werkbank.tenants where tenant = p_tenant) then
    raise exception 'tenant: "%" does not exist', p_tenant using errcode = 'WB404';
  end if;
  return false;
end $$;
comment on function werkbank.set_tenant_paused is 'Internal. Pauses or resumes a tenant, and says whether that changed it.';

create or replace function werkbank.pause(tenant text) returns boolean language sql
security definer set search_path = pg_catalog, pg_temp as $$
  select werkbank.set_tenant_paused(tenant, true)
$$;
comment on function werkbank.pause is
  'Leases no more of a tenant''s jobs. Active ones run to their end. False if it was paused already. An unknown tenant raises SQLSTATE WB404.';

create or replace function werkbank.resume(tenant text) returns boolean language sql
security definer set search_path = pg_catalog, pg_temp as $$
  select werkbank.set_tenant_paused(tenant, false)
$$;
comment on function werkbank.resume is 'Undoes pause. False if the tenant was not paused. An unknown tenant raises SQLSTATE WB404.';

create or replace function werkbank.delete_tenant(tenant text) returns boolean language plpgsql
security definer set search_path = pg_catalog, pg_temp as $$
begin
  delete from werkbank.tenants t where t.tenant = delete_tenant.tenant;
  if not found then raise exception 'tenant: "%" does not exist', delete_tenant.tenant using errcode = 'WB404'; end if;
  return true;
end $$;
comment on function werkbank.delete_tenant is
  'Deletes a tenant for good. It is taken out of every token at once, and servers remove its data in batches. An unknown tenant raises SQLSTATE WB404.';

-- ==== sql/retention.sql

create or replace function werkbank.remove_job(p_tenant text, p_id text, p_cutoff timestamptz) returns boolean language plpgsql as $$
begin
  delete from werkbank.finished_jobs
  where ctid = (
    select f.ctid from werkbank.finished_jobs f
    where f.tenant = p_tenant and f.id = p_id and f.finished_at < p_cutoff
      -- A job that needs this one has yet to learn how it ended.
      and (select job_id from werkbank.jobs_waiting_for(p_tenant, p_id) limit 1) is null
    for update skip locked);
  if not found then return false; end if;

  delete from werkbank.job_logs where tenant = p_tenant and job_id = p_id;
  delete from werkbank.earlier_attempts where tenant = p_tenant and job_id = p_id;
  delete from werkbank.reported_findings where tenant = p_tenant and job_id = p_id;
  delete from werkbank.dedupe_keys where ctid = any(array(
    select d.ctid from werkbank.dedupe_keys d where d.tenant = p_tenant and d.job_id between p_id and p_id
    order by d.job_id for update skip locked));
  delete from werkbank.jobs where tenant = p_tenant and id = p_id;
  return true;
end $$;

create or replace function werkbank.apply_retention(p_after json, p_limit integer, p_now timestamptz) returns json language plpgsql
set search_path = pg_catalog, pg_temp set lock_timeout = '1s' set jit = off set plan_cache_mode = force_generic_plan
set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off
set enable_sort = off set enable_memoize = off
as $$
declare
  v_now timestamptz := coalesce(p_now, clock_timestamp());
  -- Jobs with long logs make a batch smaller.
  v_stop_at timestamptz := clock_timestamp() + interval '500 milliseconds';
  v_after_tenant text := coalesce(p_after ->> 'tenant', '');
  v_tenant record;
  v_job record;
  v_seen integer := 0;
  v_removed integer := 0;
begin
  for v_tenant in
    select t.tenant, v_now - make_interval(hours => 24 * t.retention_days) as cutoff,
      case when t.tenant = v_after_tenant then (p_after ->> 'created_at')::timestamptz else '-infinity' end as after_time,
      case when t.tenant = v_after_tenant then (p_after ->> 'seq')::bigint else 0 end as after_seq
    from werkbank.tenants t where t.tenant >= v_after_tenant and t.retention_days is not null order by t.tenant
  loop
    for v_job in
      select j.id, j.created_at, j.seq from werkbank.jobs j
      where j.tenant = v_tenant.tenant and j.seq > 0 and j.created_at < v_tenant.cutoff
        and (j.created_at, j.seq) > (v_tenant.after_time, v_tenant.after_seq)
      order by j.created_at, j.seq limit p_limit
    loop
      v_removed := v_removed + werkbank.remove_job(v_tenant.tenant, v_job.id, v_tenant.cutoff)::integer;
      v_seen := v_seen + 1;
      if v_seen = p_limit or clock_timestamp() > v_stop_at then
        return json_build_object('removed', v_removed,
          'after', json_build_object('tenant', v_tenant.tenant, 'created_at', v_job.created_at, 'seq', v_job.seq::text));
      end if;
    end loop;
  end loop;

  delete from werkbank.runners
  where ctid = any(array(
    select r.ctid from werkbank.runners r where r.tenant > '' and r.last_seen_at < v_now - interval '720 hours'
    limit p_limit for update skip locked));
  return json_build_object('removed', v_removed, 'after', null);
end $$;

-- ==== sql/retry.sql

create or replace function werkbank.newest_retry(p_tenant text, p_id text) returns text language plpgsql stable as $$
begin
  return (
    with recursive retry (id, seq) as (
      select p_id collate "C", 0::bigint
      union all
      select later.id, later.seq from retry cross join lateral (
        -- Only jobs_by_retry_of supplies this order, which keeps the planner off the primary key.
        select j.id, j.seq from werkbank.jobs j where j.tenant = p_tenant and j.retry_of = retry.id collate "default" order by j.seq
      ) later
    )
    select id from retry order by seq desc limit 1);
end $$;
comment on function werkbank.newest_retry is 'Internal. The newest of a job, its retries, their retries and so on.';

create or replace function werkbank.status_of(p_tenant text, p_id text) returns text language plpgsql stable as $$
begin
  return coalesce(
    (select f.status from werkbank.finished_jobs f where f.tenant = p_tenant and f.id = p_id),
    (select 'live' from werkbank.live_jobs l where l.tenant = p_tenant and l.id = p_id),
    'removed');
end $$;
comment on function werkbank.status_of is 'Internal. A job''s final status, or live, or removed.';

create or replace function werkbank.is_import(p_tenant text, p_id text) returns boolean language plpgsql stable as $$
begin
  -- A runner may be called "import" too, but its attempt ends with its token, or later than it began.
  return coalesce((
    select f.runner_id = 'import' and f.completed_with is null and f.started_at = f.finished_at
    from werkbank.finished_jobs f where f.tenant = p_tenant and f.id = p_id), false);
end $$;
comment on function werkbank.is_import is 'Internal. Whether a job stands for imported reports, which leaves a runner nothing to repeat.';

create or replace function werkbank.links_of_retry(p_job werkbank.jobs, p_copies jsonb)
returns table (id text, new_id text, status text, is_unmet boolean) language plpgsql stable as $$
declare
  v_newest text;
begin
  for id in select unnest(p_job.needs || p_job.after_jobs) loop
    v_newest := werkbank.newest_retry(p_job.tenant, id);
    new_id := coalesce(p_copies ->> v_newest, case when werkbank.status_of(p_job.tenant, id) = 'succeeded' then id else v_newest end);
    status := case when p_copies ? v_newest then 'live' else werkbank.status_of(p_job.tenant, new_id) end;
    is_unmet := id = any(p_job.needs) and status not in ('succeeded', 'live');
    if status = 'removed' then
      new_id := null;
      -- A job that has run had all of its needs met, whatever retention did to them since.
      is_unmet := is_unmet and (select f.attempts = 0 from werkbank.finished_jobs f where f.tenant = p_job.tenant and f.id = p_job.id);
    end if;
    return next;
  end loop;
end $$;
comment on function werkbank.links_of_retry is
  'Internal. For each job that this one waited for: which its retry must wait for, and whether that is a need that has failed. p_copies maps the jobs being retried to their new ids.';

create or replace function werkbank.retry_jobs(p_tenant text, p_ids text[], p_unmet text, p_submitted_by text, p_now timestamptz)
returns json language plpgsql
set search_path = pg_catalog, pg_temp set lock_timeout = '1s' set jit = off set plan_cache_mode = force_generic_plan
set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off
set enable_sort = off set enable_memoize = off
as $$
declare
  v_todo text[] := p_ids;
  v_done integer := 0;
  v_job werkbank.jobs;
  v_jobs werkbank.jobs[] := '{}';
  v_newest text;
  v_link record;
  -- By the newest retry of each job to copy, the id of the copy.
  v_copies jsonb := '{}';
  v_before jsonb;
  v_runs jsonb[] := '{}';
begin
  -- A retry that is sent twice at once must find the first one's job.
  perform pg_advisory_xact_lock(hashtext('werkbank.retry'), hashtext(p_tenant));

  -- 1. Choose the jobs to copy. One whose newest retry has not ended needs no other.
  while v_done < cardinality(v_todo) loop
    v_done := v_done + 1;
    select * into v_job from werkbank.jobs j where j.tenant = p_tenant and j.id = v_todo[v_done];
    continue when not found or werkbank.is_import(p_tenant, v_job.id);
    v_newest := werkbank.newest_retry(p_tenant, v_job.id);
    continue when v_copies ? v_newest or werkbank.status_of(p_tenant, v_newest) = 'live';
    v_copies := v_copies || jsonb_build_object(v_newest, werkbank.new_job_id());
    v_jobs := v_jobs || v_job;
    if p_unmet = 'retry' then
      v_todo := v_todo || array(select new_id from werkbank.links_of_retry(v_job, v_copies) where is_unmet and new_id is not null);
    end if;
  end loop;
  -- The copies are one batch, which has 8,192 values of seq to itself.
  if cardinality(v_jobs) > 8000 then perform werkbank.refuse('with_needs', 'would retry more than 8000 jobs'); end if;
  v_jobs := array(select j from unnest(v_jobs) j order by j.seq);

  -- 2. Refuse or leave out those with a need that is not met. Leaving one out may leave another's need unmet.
  while p_unmet <> 'ignore' and v_copies is distinct from v_before loop
    v_before := v_copies;
    foreach v_job in array v_jobs loop
      select * into v_link from werkbank.links_of_retry(v_job, v_copies) where is_unmet limit 1;
      continue when not found;
      if p_unmet <> 'skip' then
        raise exception 'job_id: job "%" needs job "%", which %. %', v_job.id, v_link.id,
          case v_link.status when 'removed' then 'was removed' else 'ended as ' || v_link.status end,
          case v_link.status when 'removed' then 'Pass ignore_needs (--ignore-needs) to run without it'
            else 'Retry that first, or pass with_needs (--with-needs) to retry both, '
              'or ignore_needs (--ignore-needs) to run without it' end
        using errcode = 'WB409';
      end if;
      v_copies := v_copies - werkbank.newest_retry(p_tenant, v_job.id);
    end loop;
  end loop;

  -- 3. Store the copies.
  foreach v_job in array v_jobs loop
    v_newest := werkbank.newest_retry(p_tenant, v_job.id);
    continue when not v_copies ? v_newest;
    v_job := werkbank.relink(v_job,
      (select jsonb_object_agg(id, case when not is_unmet then new_id end) from werkbank.links_of_retry(v_job, v_copies)));
    v_job.retry_of := v_job.id;
    v_job.id := v_copies ->> v_newest;
    v_job.run_at := null;
    v_job.dedupe := null;
    v_job.trace := null;
    v_job.submitted_by := p_submitted_by;
    v_runs := v_runs || werkbank.run_of(v_job, cardinality(v_runs));
  end loop;
  perform werkbank.insert_jobs(to_json(v_runs), cardinality(v_runs), p_now);
  return json_build_object('count', cardinality(v_runs), 'skipped', cardinality(v_jobs) - cardinality(v_runs));
end $$;
comment on function werkbank.retry_jobs is
  'Internal. Retries final jobs together. p_unmet says what to do about a need that failed: refuse, skip the job, retry the need too, or ignore it.';

create or replace function werkbank.retry_job(p_tenant text, p_id text, p_unmet text, p_submitted_by text, p_now timestamptz)
returns text language plpgsql
set search_path = pg_catalog, pg_temp set lock_timeout = '1s' set jit = off set plan_cache_mode = force_generic_plan
set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off
set enable_sort = off set enable_memoize = off
as $$
begin
  case werkbank.status_of(p_tenant, p_id)
    when 'removed' then
      raise exception 'job_id: job % does not exist in tenant "%"', to_json(p_id), p_tenant using errcode = 'WB404';
    when 'live' then
      raise exception 'job_id: job % has not ended yet', to_json(p_id) using errcode = 'WB409';
    else
      if werkbank.is_import(p_tenant, p_id) then
        raise exception 'job_id: job % is an import, which no runner can repeat. Import the reports again', to_json(p_id)
        using errcode = 'WB409';
      end if;
      perform werkbank.retry_jobs(p_tenant, array[p_id], p_unmet, p_submitted_by, p_now);
  end case;
  return werkbank.newest_retry(p_tenant, p_id);
end $$;
comment on function werkbank.retry_job is 'Internal. Retries one final job, unless a retry of it is under way. Returns the retry''s id.';

-- ==== sql/sbom.sql

create or replace function werkbank.store_sbom(p_scan werkbank.scan, p_entries json, p_replace boolean) returns void language plpgsql as $$
begin
  -- A scan that began before the one which last replaced the SBOM has nothing to add to it.
  perform from werkbank.sbom_scans s
  where s.tenant = p_scan.tenant and s.target_id = p_scan.target_id and s.scope = p_scan.scope and s.began_at > p_scan.started_at;
  if found then return; end if;

  insert into werkbank.sbom_entries as s (tenant, target_id, scope, first_seen_at, last_seen_at, last_job_id, scan_began_at, fingerprint,
    name, version, "group", package_manager, purl, type, license, licenses, known_vulnerabilities)
  select p_scan.tenant, p_scan.target_id, p_scan.scope, p_scan.finished_at, p_scan.finished_at, p_scan.job_id, p_scan.started_at, fingerprint,
    name, version, "group", package_manager, purl, type, license, licenses, coalesce(known_vulnerabilities, '[]')
  from json_populate_recordset(null::werkbank.sbom_entries, p_entries)
  on conflict on constraint sbom_entries_pkey do update
  set (last_seen_at, last_job_id, scan_began_at, name, version, "group", package_manager, purl, type, license, licenses, known_vulnerabilities)
    = (excluded.last_seen_at, excluded.last_job_id, excluded.scan_began_at, excluded.name, excluded.version, excluded."group",
      excluded.package_manager, excluded.purl, excluded.type, excluded.license, excluded.licenses, excluded.known_vulnerabilities)
  where coalesce(s.scan_began_at <= excluded.scan_began_at, true);

  if p_replace then
    delete from werkbank.sbom_entries s
    where s.tenant = p_scan.tenant and s.target_id = p_scan.target_id and s.scope = p_scan.scope
      and (s.last_job_id, s.last_seen_at) <> (p_scan.job_id, p_scan.finished_at) and coalesce(s.scan_began_at <= p_scan.started_at, true);
    insert into werkbank.sbom_scans (tenant, target_id, scope, began_at) values (p_scan.tenant, p_scan.target_id, p_scan.scope, p_scan.started_at)
    on conflict on constraint sbom_scans_pkey do update set began_at = excluded.began_at;
  end if;
end $$;
comment on function werkbank.store_sbom is
  'Internal. Adds or updates SBOM entries, and may drop the others of the target and scope. What a newer scan listed stays.';

-- ==== sql/schedules.sql

create or replace function werkbank.forget_replaced_jobs() returns trigger language plpgsql as $$
begin
  new.jobs := null;
  new.next_run_at := coalesce(new.next_run_at, case when not new.paused then old.jobs_next_run_at end);
  new.jobs_next_run_at := null;
  return new;
end $$;
comment on function werkbank.forget_replaced_jobs is 'Internal. Makes a job that was stored without regard to the column jobs replace all of them.';

create or replace function werkbank.begin_schedule_run() returns trigger language plpgsql
security definer set search_path = pg_catalog, pg_temp as $$
begin
  if not coalesce(new.last_job_id = any(new.last_job_ids), false) then new.last_job_ids := array[new.last_job_id]; end if;
  new.last_run_at := clock_timestamp();
  new.last_status := null;
  new.error := null;
  insert into werkbank.schedule_runs (tenant, name, last_job_id, job_ids, check_at)
  values (new.tenant, new.name, new.last_job_id, new.last_job_ids, '-infinity')
  on conflict do nothing;
  return new;
end $$;
comment on function werkbank.begin_schedule_run is 'Internal. Notes a new run, so that its end is recorded.';

create or replace function werkbank.run_status(p_tenant text, p_ids text[], out status text, out finished_at timestamptz)
language plpgsql stable
set search_path = pg_catalog, pg_temp set enable_seqscan = off set enable_bitmapscan = off set jit = off
as $$
declare
  v_statuses text[];
begin
  select array_agg(job.status), max(job.finished_at) into v_statuses, finished_at
  from unnest(p_ids) listed (id), lateral (
    select case when l.state <> 'active' then 'queued' when l.heartbeat_at is null then 'leased' else 'running' end as status,
      null::timestamptz as finished_at
    from werkbank.live_jobs l where l.tenant = p_tenant and l.id = listed.id
    union all
    select f.status, f.finished_at from werkbank.finished_jobs f where f.tenant = p_tenant and f.id = listed.id
    limit 1
  ) job;
  -- The first of these that any job has, so that a run has ended only when all have, and succeeded only if all did.
  select ranked.status into status
  from unnest('{running, leased, queued, failed, expired, cancelled, succeeded}'::text[]) with ordinality ranked (status, nth)
  where ranked.status = any(v_statuses) order by ranked.nth limit 1;
end $$;
comment on function werkbank.run_status is 'Internal. One status for several jobs, and when the last of them ended. Null if none is left.';

create or replace function werkbank.settle_schedule_runs(p_limit integer, p_now timestamptz) returns integer language plpgsql
set search_path = pg_catalog, pg_temp set lock_timeout = '1s' set enable_seqscan = off set enable_bitmapscan = off set jit = off
as $$
declare
  v_now timestamptz := coalesce(p_now, clock_timestamp());
  v_run werkbank.schedule_runs;
  v_end record;
  v_failed boolean;
  v_failed_runs integer;
  v_settled integer := 0;
begin
  for v_run in
    select * from werkbank.schedule_runs r where r.check_at <= v_now order by r.check_at limit p_limit for update skip locked
  loop
    v_end := werkbank.run_status(v_run.tenant, v_run.job_ids);
    if v_end.status in ('queued', 'leased', 'running') then
      update werkbank.schedule_runs r set check_at = v_now + interval '5 seconds'
      where (r.tenant, r.name, r.last_job_id) = (v_run.tenant, v_run.name, v_run.last_job_id);
      continue;
    end if;

    perform from werkbank.schedules s where (s.tenant, s.name) = (v_run.tenant, v_run.name) for no key update skip locked;
    continue when not found;
    v_failed := v_end.status in ('failed', 'expired');
    update werkbank.schedules s
    set last_status = case when s.last_job_id = v_run.last_job_id then v_end.status else s.last_status end,
      last_success_at = greatest(s.last_success_at, case when v_end.status = 'succeeded' then v_end.finished_at end),
      failed_runs = case
        -- A failure that is seen late does not count once a later run has succeeded.
        when v_end.finished_at < s.last_success_at then s.failed_runs
        when v_end.status = 'succeeded' then null
        when v_failed then coalesce(s.failed_runs, 0) + 1
        else s.failed_runs
      end
    where (s.tenant, s.name) = (v_run.tenant, v_run.name)
    returning case when v_end.finished_at < s.last_success_at then null else s.failed_runs end into v_failed_runs;
    if v_failed and v_failed_runs = 1 then
      perform werkbank.record_event(v_run.tenant, 'schedule.failing', v_run.name,
        jsonb_build_object('reason', 'a run ended as ' || v_end.status, 'job_ids', v_run.job_ids));
    end if;

    delete from werkbank.schedule_runs r where (r.tenant, r.name, r.last_job_id) = (v_run.tenant, v_run.name, v_run.last_job_id);
    v_settled := v_settled + 1;
  end loop;
  return v_settled;
end $$;
comment on function werkbank.settle_schedule_runs is 'Internal. Records in their schedules how up to p_limit runs ended, and counts them.';

-- ==== sql/sweep.sql

create or replace function werkbank.note_sweep(p_own_pace boolean, p_grace interval, p_now timestamptz)
returns timestamptz language plpgsql as $$
declare
  v_last werkbank.sweeper;
  v_gap interval;
  v_outage_ended_at timestamptz;
begin
  -- Read before the row is written, so that a sweep which finds it locked comes to the same verdict as its holder.
  select * into v_last from werkbank.sweeper where only_row;
  v_gap := p_now - v_last.swept_at;
  v_outage_ended_at := case
    -- An outage that ends in the future was noted by another clock, and would spare every lease until then.
    when v_gap is null or v_last.outage_ended_at > p_now then p_now
    when v_gap < interval '5 seconds' then v_last.outage_ended_at
    -- Servers sweep every second, but an application may do so at any pace. Its usual gap is no outage, and no gap
    -- extends a grace period, or leases would never expire.
    when p_own_pace and (v_gap < 2 * v_last.last_gap or v_last.swept_at < v_last.outage_ended_at + p_grace)
      then v_last.outage_ended_at
    else p_now
  end;

  update werkbank.sweeper set swept_at = p_now, last_gap = v_gap, outage_ended_at = v_outage_ended_at
  where only_row = (select only_row from werkbank.sweeper where only_row for update skip locked);
  return v_outage_ended_at;
end $$;
comment on function werkbank.note_sweep is 'Internal. Records a sweep, and returns when the last outage ended.';

create or replace function werkbank.note_lost_leases(p_endings werkbank.ending[]) returns void language plpgsql as $$
declare
  v_row tid;
  v_job werkbank.live_jobs;
begin
  for v_row in select row_id from unnest(p_endings) where outcome = 'lease_expired' loop
    select * into v_job from werkbank.live_jobs l where l.ctid = v_row;
    update werkbank.runners
    set last_seen_at = greatest(last_seen_at, v_job.heartbeat_at, v_job.leased_at),
      lease_lost_at = greatest(lease_lost_at, v_job.lease_expires_at)
    where ctid = any(array(
      select r.ctid from werkbank.runners r
      where r.tenant = any(array[v_job.tenant, '*']) and r.runner_id = v_job.runner_id collate "C" for update skip locked));
  end loop;
exception when others then
  -- This only informs people, so a fault in it must not keep the leases from expiring.
  raise warning 'the runners of expired leases were not updated: %', sqlerrm;
end $$;
comment on function werkbank.note_lost_leases is 'Internal. Keeps what the leases that ran out tell of their runners.';

create or replace function werkbank.end_overdue(p_grace_secs double precision, p_own_pace boolean, p_limit integer, p_now timestamptz)
returns json language plpgsql
set search_path = pg_catalog, pg_temp set lock_timeout = '1s' set jit = off set plan_cache_mode = force_generic_plan
set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off
set enable_sort = off set enable_memoize = off
as $$
declare
  v_now timestamptz := coalesce(p_now, clock_timestamp());
  v_grace interval := make_interval(secs => p_grace_secs);
  -- Leases not heard from since before this time are spared: their runners could not check in.
  v_spare_before timestamptz := '-infinity';
  v_outage_ended_at timestamptz;
  v_endings werkbank.ending[];
  v_attempts json;
begin
  if p_now is null then
    v_outage_ended_at := werkbank.note_sweep(p_own_pace, v_grace, v_now);
    if v_now < v_outage_ended_at + v_grace then v_spare_before := v_outage_ended_at; end if;
  end if;

  select array_agg(row(row_id, tenant, id, outcome,
    case outcome when 'timeout' then 'timeout' when 'lease_expired' then 'the lease expired' end,
    null, null, werkbank.due_again_at(job, outcome, null, v_now))::werkbank.ending),
    json_agg(json_build_object('outcome', outcome, 'type', (job).type))
  into v_endings, v_attempts
  from (
    select l.ctid as row_id, l.tenant, l.id, l as job, case
      when l.cancel_requested then 'cancelled'
      when j.deadline <= least(v_now, l.lease_expires_at) then 'timeout'
      else 'lease_expired'
    end as outcome
    from werkbank.live_jobs l
    cross join lateral (
      -- Only a job that was enqueued during the migration which added the column lacks its timeout.
      select l.leased_at + v_grace + make_interval(secs => coalesce(l.timeout_secs,
        (select j.timeout_secs from werkbank.jobs j where j.tenant = l.tenant and j.id = l.id))) as deadline
    ) j
    where l.state = 'active' and coalesce(l.heartbeat_at, l.leased_at) >= v_spare_before
      and least(l.lease_expires_at, l.cancel_seen_at + v_grace, j.deadline) <= v_now
    limit p_limit for update of l skip locked
  ) overdue;

  if v_endings is not null then
    perform werkbank.note_lost_leases(v_endings);
    -- With no budget, the jobs that wait for these are left to rechecks, so that nothing they do can keep a lease alive.
    perform werkbank.end_jobs(v_endings, v_now, p_budget => 0);
  end if;

  return (
    select json_build_object(
      'requeued', count(*) filter (where outcome = 'lease_expired' and due_again_at is not null),
      'expired', count(*) filter (where outcome = 'lease_expired' and due_again_at is null),
      'cancelled', count(*) filter (where outcome = 'cancelled'),
      'timed_out', count(*) filter (where outcome = 'timeout'),
      'attempts', coalesce(v_attempts, '[]'))
    from unnest(v_endings));
end $$;
comment on function werkbank.end_overdue is
  'Internal. Ends a batch of attempts past their lease, their timeout or the grace after a cancel. Safe on every server at once.';

create or replace function werkbank.fold_throughput(p_limit integer, p_now timestamptz) returns boolean language plpgsql
set search_path = pg_catalog, pg_temp set lock_timeout = '1s' set jit = off set plan_cache_mode = force_generic_plan
set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off
set enable_sort = off set enable_memoize = off
as $$
declare
  v_rows tid[];
begin
  if not pg_try_advisory_xact_lock(hashtext('werkbank.throughput'), 0) then return false; end if;
  v_rows := array(select ctid from werkbank.new_throughput order by id limit p_limit);
  with moved as (delete from werkbank.new_throughput where ctid = any(v_rows) returning *)
  insert into werkbank.throughput as t (tenant, minute, status, jobs)
  select tenant, minute, status, sum(jobs) from moved group by tenant, minute, status
  on conflict on constraint throughput_pkey do update set jobs = t.jobs + excluded.jobs;

  delete from werkbank.throughput where ctid = any(array(
    select ctid from werkbank.throughput where minute < coalesce(p_now, statement_timestamp()) - interval '1 day'
    order by minute limit p_limit));
  return cardinality(v_rows) = p_limit;
end $$;
comment on function werkbank.fold_throughput is
  'Internal. Sums a batch of new_throughput into throughput, and keeps a day of it. Says whether the batch was full.';

-- ==== sql/targets.sql

create or replace function werkbank.note_scan(p_tenant text, p_target_id text, p_scope text, p_job_id text, p_at timestamptz, p_is_good boolean)
returns void language plpgsql as $$
declare
  v_row record;
begin
  -- Jobs end in batches and in the sweep, which must never wait. If the row is in use, another is added.
  select s.ctid, s.scanned_at into v_row from werkbank.target_scans s
  where s.tenant = p_tenant and s.target_id = p_target_id and s.scope = p_scope limit 1 for update skip locked;
  if not found then
    insert into werkbank.target_scans (tenant, target_id, scope, scanned_at, job_id, good_at, good_job_id)
    values (p_tenant, p_target_id, p_scope, p_at, p_job_id, case when p_is_good then p_at end, case when p_is_good then p_job_id end);
  elsif p_is_good or v_row.scanned_at < p_at then
    update werkbank.target_scans
    set scanned_at = greatest(scanned_at, p_at), job_id = case when scanned_at <= p_at then p_job_id else job_id end,
      good_at = case when p_is_good then p_at else good_at end, good_job_id = case when p_is_good then p_job_id else good_job_id end
    where ctid = v_row.ctid;
  end if;
end $$;
comment on function werkbank.note_scan is 'Internal. Records that a scan of a target and scope has ended.';

create or replace function werkbank.note_failed_scan(p_tenant text, p_id text, p_now timestamptz) returns void language plpgsql
set enable_seqscan = off as $$
begin
  -- A job that fails may bring no result that shows it to be a scan, so this goes by what it was asked to do.
  perform werkbank.note_scan(j.tenant, j.target_id, j.scope, j.id, p_now, false) from werkbank.jobs j
  where j.tenant = p_tenant and j.id = p_id and j.preview is null
    and (j.type in ('dast', 'pentest') or j.details #> '{collect, reports, 0}' is not null or exists(
      select from werkbank.target_scans s where s.tenant = j.tenant and s.target_id = j.target_id and s.scope = j.scope offset 0));
end $$;
comment on function werkbank.note_failed_scan is 'Internal. Lets a target whose scans fail appear among the targets.';

create or replace function werkbank.count_target(p_tenant text, p_target_id text, p_since timestamptz) returns jsonb language plpgsql stable
set search_path = pg_catalog, pg_temp set jit = off set plan_cache_mode = force_generic_plan
set enable_seqscan = off set enable_bitmapscan = off set enable_memoize = off
as $$
begin
  -- The index by target has the time after status and severity, so each pair of those is counted by itself.
  -- Of the findings that are not open, this reads only the recent ones.
  return (
    select jsonb_build_object(
      'open', jsonb_object_agg(severity, counted.findings) filter (where status = 'open'),
      'trend', jsonb_build_object(
        'found', sum(counted.recent) + (select count(*) from werkbank.finding_changes c
          where (c.tenant, c.target_id) = (p_tenant, p_target_id) and c.change = 'reopened' and c.at >= p_since),
        'fixed', (select count(*) from werkbank.finding_changes c
          where (c.tenant, c.target_id) = (p_tenant, p_target_id) and c.change = 'fixed' and c.at >= p_since)))
    from unnest('{open, fixed, suppressed, false_positive, accepted_risk}'::text[]) statuses (status),
      unnest('{critical, high, medium, low, info}'::text[]) severities (severity),
      lateral (
        select count(*) as findings, count(*) filter (where f.first_seen_at >= p_since) as recent
        from (
          select tenant, target_id, status, severity, first_seen_at from werkbank.findings
          union all select tenant, target_id, status, severity, first_seen_at from werkbank.dast_findings) f
        where (f.tenant, f.target_id, f.status, f.severity) = (p_tenant, p_target_id, statuses.status, severities.severity)
          and f.first_seen_at >= case when statuses.status = 'open' then '-infinity' else p_since end) counted);
end $$;
comment on function werkbank.count_target is
  'Internal. A target''s open findings by severity, and how many were found or reopened, and fixed, since a time.';

create or replace function werkbank.forget_target(p_tenant text, p_target_id text, p_scope text, p_now timestamptz) returns json language plpgsql
set search_path = pg_catalog, pg_temp set lock_timeout = '1s' set jit = off set plan_cache_mode = force_custom_plan
set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off set enable_memoize = off
as $$
declare
  v_kind text;
  v_affected text[];
  v_removed text[];
  v_findings integer := 0;
  v_packages integer;
  v_was_scanned boolean;
begin
  if not werkbank.lock_target(p_tenant, p_target_id) then return to_json('target_busy'::text); end if;

  foreach v_kind in array array['finding', 'dast'] loop
    with dropped as (
      delete from werkbank.sightings
      where tenant = p_tenant and target_id = p_target_id and kind = v_kind and scope = coalesce(p_scope, scope) returning fingerprint
    )
    select array_agg(fingerprint) into v_affected from dropped;
    -- Nobody has seen these findings fixed, so they are removed and not closed.
    execute format($remove$
      with removed as (
        delete from werkbank.%I f where tenant = $1 and target_id = $2 and ($4 is null or fingerprint = any($5) and not exists(
          select from werkbank.sightings s where (s.tenant, s.target_id, s.kind, s.fingerprint) = ($1, $2, $3, f.fingerprint) offset 0))
        returning fingerprint
      )
      select coalesce(array_agg(fingerprint), '{}') from removed
    $remove$, werkbank.findings_table(v_kind))
    into v_removed using p_tenant, p_target_id, v_kind, p_scope, v_affected;
    delete from werkbank.finding_changes where tenant = p_tenant and target_id = p_target_id and kind = v_kind and fingerprint = any(v_removed);
    v_findings := v_findings + cardinality(v_removed);
    if p_scope is not null then
      perform werkbank.settle_findings(p_tenant, p_target_id, v_kind, v_affected, null, coalesce(p_now, clock_timestamp()));
    end if;
  end loop;

  delete from werkbank.sbom_entries where tenant = p_tenant and target_id = p_target_id and scope = coalesce(p_scope, scope);
  get diagnostics v_packages = row_count;
  delete from werkbank.sbom_scans where tenant = p_tenant and target_id = p_target_id and scope = coalesce(p_scope, scope);
  delete from werkbank.sources where tenant = p_tenant and target_id = p_target_id and scope = coalesce(p_scope, scope);
  delete from werkbank.target_scans where tenant = p_tenant and target_id = p_target_id and scope = coalesce(p_scope, scope);
  v_was_scanned := found or v_findings + v_packages > 0;

  if v_was_scanned then
    if p_scope is null then
      delete from werkbank.target_versions where tenant = p_tenant and target_id = p_target_id;
    else
      perform werkbank.change_target_version(p_tenant, p_target_id);
    end if;
    perform werkbank.record_event(p_tenant, 'target.forgotten', p_target_id,
      jsonb_build_object('scope', p_scope, 'findings', v_findings, 'packages', v_packages));
  end if;
  return json_build_object('forgotten', v_was_scanned, 'findings', v_findings, 'packages', v_packages);
end $$;
comment on function werkbank.forget_target is
  'Internal. Removes all that scans of a target said, or those of one of its scopes. Answers the counts, or target_busy.';

-- ==== sql/tenants-delete.sql

create or replace function werkbank.withdraw_tenant_from_tokens(p_tenant text) returns void language plpgsql as $$
begin
  -- Null would mean every tenant, so a token that loses its last keeps an empty list, and is revoked.
  update werkbank.tokens
  set tenants = array_remove(tenants, p_tenant),
    revoked_at = coalesce(revoked_at, case when array_remove(tenants, p_tenant) = '{}' then clock_timestamp() end)
  where p_tenant = any(tenants);
end $$;
comment on function werkbank.withdraw_tenant_from_tokens is 'Internal. Takes a tenant out of every token, and revokes those that had no other.';

create or replace function werkbank.purge_tenant(p_tenant text, p_limit integer) returns boolean language plpgsql
set search_path = pg_catalog, pg_temp set lock_timeout = '1s' set jit = off set enable_seqscan = off set enable_bitmapscan = off
as $$
declare
  v_table regclass;
  v_left integer := p_limit;
  v_deleted integer;
  v_has_more boolean;
begin
  -- The lock keeps the name from being taken again while this runs.
  perform from werkbank.deleted_tenants where name = p_tenant for update;
  if not found then return true; end if;

  -- Found in the catalogue, so that a table which a later version adds cannot be forgotten.
  for v_table in
    select c.oid from pg_class c join pg_attribute a on a.attrelid = c.oid and a.attname = 'tenant'
    where c.relnamespace = 'werkbank'::regnamespace and c.relkind = 'r' and c.relname <> 'tenants'
    -- Unfinished jobs go first, so that nothing runs or is swept any more, and last the rows that others refer to.
    order by c.relname <> 'live_jobs', c.relname = 'jobs', c.relname
  loop
    execute format(
      'delete from %1$s where ctid = any(array(select ctid from %1$s where tenant = $1 limit $2 for update skip locked))', v_table)
    -- A chunk of a blob is half a megabyte.
    using p_tenant, case v_table::text when 'werkbank.blob_chunks' then least(v_left, 64) else v_left end;
    get diagnostics v_deleted = row_count;
    v_left := v_left - v_deleted;
    execute format('select exists(select from %s where tenant = $1)', v_table) into v_has_more using p_tenant;
    if v_has_more then return false; end if;
  end loop;
  return true;
end $$;
comment on function werkbank.purge_tenant is 'Internal. Removes a batch of a deleted tenant''s rows, and says whether none is left.';

create or replace function werkbank.purge_next_tenant(p_limit integer, p_now timestamptz) returns boolean language plpgsql
set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
declare
  v_now timestamptz := coalesce(p_now, clock_timestamp());
  v_deleted werkbank.deleted_tenants;
  v_is_empty boolean;
begin
  select * into v_deleted from werkbank.deleted_tenants where purge_at <= v_now order by purge_at limit 1 for update skip locked;
  if not found then return null; end if;

  v_is_empty := werkbank.purge_tenant(v_deleted.name, p_limit);
  update werkbank.deleted_tenants set purge_at = case
      when not v_is_empty then v_now
      -- For the rows of transactions that were under way.
      when v_now < deleted_at + interval '10 minutes' then v_now + interval '10 seconds'
    end
  where name = v_deleted.name;
  return not v_is_empty;
end $$;
comment on function werkbank.purge_next_tenant is
  'Internal. Purges a batch of the deleted tenant that has waited longest, and says whether it has more. Null if none is due.';

create or replace function werkbank.on_tenant_deleted() returns trigger language plpgsql
security definer set search_path = pg_catalog, pg_temp as $$
begin
  -- Before the row goes, since a schedule's foreign key would refuse that.
  if tg_when = 'BEFORE' then
    delete from werkbank.schedules where tenant = old.tenant;
    return old;
  end if;
  perform werkbank.withdraw_tenant_from_tokens(old.tenant);
  insert into werkbank.deleted_tenants (name, deleted_at, purge_at) values (old.tenant, clock_timestamp(), clock_timestamp())
  on conflict (name) do update set deleted_at = excluded.deleted_at, purge_at = excluded.purge_at;
  perform werkbank.purge_tenant(old.tenant, 5000);
  -- Under no tenant, so that it outlasts the purge.
  perform werkbank.record_event(null, 'tenant.deleted', old.tenant);
  return null;
end $$;
comment on function werkbank.on_tenant_deleted is 'Internal. Ends a deleted tenant''s tokens and schedules, and begins to purge its data.';

create or replace function werkbank.on_tenant_name_taken() returns trigger language plpgsql
security definer set search_path = pg_catalog, pg_temp as $$
begin
  -- A token can be issued only for a tenant that exists, so one that names this tenant was meant for an earlier one.
  perform werkbank.withdraw_tenant_from_tokens(new.tenant);
  perform from werkbank.deleted_tenants where name = new.tenant for update;
  if not found then return null; end if;
  if not werkbank.purge_tenant(new.tenant, 5000) then
    raise exception 'tenant: the data of the deleted "%" is still being removed; try again later', new.tenant using errcode = 'WB409';
  end if;
  delete from werkbank.deleted_tenants where name = new.tenant;
  return null;
end $$;
comment on function werkbank.on_tenant_name_taken is 'Internal. Sees to it that a new tenant inherits nothing from a deleted one of its name.';

-- ==== sql/version-0.1.sql

create or replace function werkbank.lease_jobs(
  p_tenants text[], p_after_tenant text, p_runner_id text, p_executor text, p_labels text[], p_types text[],
  p_max integer, p_ttl_secs integer, p_request bigint, p_secrets bytea, p_record_runner boolean, p_now timestamptz)
returns json language plpgsql
set search_path = pg_catalog, pg_temp set lock_timeout = '1s' set jit = off set plan_cache_mode = force_generic_plan
set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off
set enable_sort = off set enable_memoize = off
as $$
declare
  v_locked text := pg_advisory_xact_lock(p_request);
  v_now timestamptz := coalesce(p_now, clock_timestamp());
  -- It offers no feature, and so gets no job that it would misread.
  v_leases werkbank.lease[] := werkbank.grant_leases(
    row(p_tenants, p_after_tenant, p_runner_id, p_executor, p_labels, p_types, '{}', p_max, p_ttl_secs, p_request, p_secrets),
    p_record_runner, v_now);
begin
  return (
    select coalesce(json_agg(array[j.tenant, j.id, encode(lease.token, 'hex'), lease.attempt::text,
      (1000 * date_part('epoch', v_now - lease.ready_at))::bigint::text,
      j.type, j.target_id, j.scope, j.timeout_secs::text, j.max_attempts::text, j.priority::text,
      to_char(j.run_at at time zone 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.MS"Z"'), j.retry_delay_secs::text, j.concurrency_key,
      to_json(j.labels)::text, to_json(j.needs)::text, j.details::text]), '[]')
    from unnest(v_leases) lease
    -- OFFSET 0 keeps this a look-up by key for each lease, in their order.
    cross join lateral (select * from werkbank.jobs j where j.tenant = lease.tenant and j.id = lease.id offset 0) j
    -- A repeated request may first have gone to a newer server.
    where j.features is null);
end $$;
comment on function werkbank.lease_jobs is 'Internal. lease_batch, for servers of version 0.1.';

create or replace function werkbank.complete_jobs(
  p_tenants text[], p_ids text[], p_tokens bytea[], p_statuses text[], p_errors text[], p_results jsonb[],
  p_may_retry boolean, p_now timestamptz)
returns json language plpgsql as $$
begin
  return (
    select coalesce(json_agg(split_part(answer, ' ', 1)), '[]') from json_array_elements_text(
      werkbank.complete_batch(p_tenants, p_ids, p_tokens, p_statuses, p_errors, p_results, p_may_retry, p_now)) answer);
end $$;
comment on function werkbank.complete_jobs is 'Internal. complete_batch without the types of the jobs, for servers of version 0.1.';

create or replace function werkbank.release_job(p_tenant text, p_id text, p_token bytea, p_now timestamptz)
returns text language sql as $$
  select werkbank.release_lease(p_tenant, p_id, p_token, 0, p_now)
$$;
comment on function werkbank.release_job is 'Internal. release_lease, for servers of version 0.1.';

create or replace function werkbank.survey_lanes() returns json language sql as $$
  select werkbank.lanes_with_work(
    (select coalesce(json_agg(filed), '[]') from (select distinct executor, label from werkbank.lane_marks) filed))
$$;
comment on function werkbank.survey_lanes is 'Internal. lanes_with_work, for servers of version 0.1.';

create or replace function werkbank.sweep(p_grace_secs double precision, p_limit integer, p_now timestamptz)
returns json language plpgsql as $$
declare
  v_counts json := werkbank.end_overdue(p_grace_secs, false, p_limit, p_now);
begin
  perform werkbank.recheck_batch(p_limit, p_now);
  perform werkbank.compact_lanes(null, 1000000);
  perform werkbank.fold_throughput(1000000, p_now);
  return v_counts;
end $$;
comment on function werkbank.sweep is 'Internal. The upkeep of the queue in one call, for servers of version 0.1.';

-- ==== sql/webhooks.sql

create or replace function werkbank.due_webhooks(p_now timestamptz) returns json language plpgsql
set search_path = pg_catalog, pg_temp set lock_timeout = '1s' set jit = off set plan_cache_mode = force_generic_plan
set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off
set enable_sort = off set enable_memoize = off
as $$
declare
  v_now timestamptz := coalesce(p_now, clock_timestamp());
begin
  -- Steps from the first delivery of one webhook to that of the next, so that no backlog is read.
  return (
    with recursive firsts as (
      (select d.tenant, d.webhook_id, d.due_at from werkbank.webhook_deliveries d order by 1, 2, 3 limit 1)
      union all
      select next.* from firsts cross join lateral (
        select d.tenant, d.webhook_id, d.due_at from werkbank.webhook_deliveries d
        where (d.tenant, d.webhook_id) > (firsts.tenant, firsts.webhook_id) order by 1, 2, 3 limit 1
      ) next
    )
    select coalesce(json_agg(json_build_object('tenant', tenant, 'id', webhook_id)), '[]') from firsts where due_at <= v_now);
end $$;
comment on function werkbank.due_webhooks is 'Internal. The webhooks that have a delivery due.';

create or replace function werkbank.take_deliveries(p_tenant text, p_webhook_id text, p_limit integer, p_hold_secs integer, p_now timestamptz)
returns json language plpgsql
set search_path = pg_catalog, pg_temp set lock_timeout = '1s' set jit = off set plan_cache_mode = force_generic_plan
set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off
set enable_sort = off set enable_memoize = off
as $$
declare
  v_now timestamptz := coalesce(p_now, clock_timestamp());
  v_webhook werkbank.webhooks;
  v_event_ids bigint[];
begin
  select * into v_webhook from werkbank.webhooks where id = p_webhook_id;
  if not found then
    delete from werkbank.webhook_deliveries where ctid = any(array(
      select ctid from werkbank.webhook_deliveries where tenant = p_tenant and webhook_id = p_webhook_id
      order by due_at limit 5000 for update skip locked));
    return null;
  end if;

  with taken as (
    update werkbank.webhook_deliveries set attempts = attempts + 1, due_at = v_now + make_interval(secs => p_hold_secs)
    where ctid = any(array(
      select ctid from werkbank.webhook_deliveries where tenant = p_tenant and webhook_id = p_webhook_id and due_at <= v_now
      order by due_at, event_id limit p_limit for update skip locked))
    returning event_id
  )
  select array_agg(event_id) into v_event_ids from taken;
  if v_event_ids is null then return null; end if;

  -- Someone may have deleted an event by hand.
  delete from werkbank.webhook_deliveries d
  where d.event_id = any(v_event_ids) and d.webhook_id = p_webhook_id
    and (select e.id from werkbank.event_log e where e.id = d.event_id) is null;

  return json_build_object('url', v_webhook.url, 'secret', v_webhook.secret, 'min_severity', v_webhook.min_severity,
    'events', to_json(array(select werkbank.event_json(e) from werkbank.event_log e where e.id = any(v_event_ids) order by e.id)));
end $$;
comment on function werkbank.take_deliveries is
  'Internal. Takes some due deliveries of a webhook for sending, or answers null. It drops those of a deleted webhook.';

create or replace function werkbank.settle_deliveries(p_webhook_id text, p_delivered bigint[], p_failed bigint[], p_now timestamptz)
returns void language plpgsql
set search_path = pg_catalog, pg_temp set lock_timeout = '1s' set jit = off set plan_cache_mode = force_generic_plan
set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off
set enable_sort = off set enable_memoize = off
as $$
begin
  delete from werkbank.webhook_deliveries where event_id = any(p_delivered) and webhook_id = p_webhook_id;
  -- 5 s, doubled each time up to an hour. Ten doublings pass that, and many more would overflow.
  update werkbank.webhook_deliveries
  set due_at = coalesce(p_now, clock_timestamp()) + make_interval(secs => least(5 * 2 ^ least(attempts - 1, 10), 3600))
  where event_id = any(p_failed) and webhook_id = p_webhook_id;
end $$;
comment on function werkbank.settle_deliveries is 'Internal. Drops the deliveries that were accepted, and sets a time for the others.';

create or replace function werkbank.on_webhook_written() returns trigger language plpgsql
security definer set search_path = pg_catalog, pg_temp as $$
declare
  v_webhook werkbank.webhooks := coalesce(new, old);
begin
  perform werkbank.record_event(v_webhook.tenant, case tg_op when 'INSERT' then 'webhook.created' else 'webhook.deleted' end,
    v_webhook.id, jsonb_build_object('types', v_webhook.types, 'min_severity', v_webhook.min_severity));
  return null;
end $$;
comment on function werkbank.on_webhook_written is 'Internal. Records that a webhook was created or deleted, without its address.';

-- ==== sql/tenants-readers.sql

create or replace view werkbank.reader_scope as
with signed_in as (
  select * from (values (current_user), (session_user)) users (name)
)
select case
  -- Asked first and alone, since it costs next to nothing and is true in most databases.
  when to_regrole('werkbank_tenant_reader') is null then null
  -- The session's user counts too, since a cursor can be opened under one role and read under another.
  when exists(
    select from signed_in u
    where pg_has_role(u.name, to_regrole('werkbank_tenant_reader'), 'member') and not exists(
      select from unnest(array[to_regrole('werkbank_reader'), to_regrole('werkbank_operator'), to_regrole('werkbank_server'),
        to_regrole('pg_read_all_data'), (select nspowner::regrole from pg_namespace where nspname = 'werkbank')]) sees_all (role)
      where pg_has_role(u.name, sees_all.role, 'member')))
  then array(
    select substr(r.rolname::text, length('werkbank_reader_') + 1) collate "default" from pg_roles r
    where starts_with(r.rolname, 'werkbank_reader_')
      and pg_has_role(current_user, r.oid, 'member') and pg_has_role(session_user, r.oid, 'member'))
end as tenants;
comment on view werkbank.reader_scope is 'Internal. One row, which says whose rows the current user may read.';
comment on column werkbank.reader_scope.tenants is 'The tenants of a reader for single tenants. Null for everyone else, who sees all.';

-- ==== sql/events.sql

create or replace view werkbank.events as
select e.tenant, e.at, e.type, e.actor, e.subject, e.data, e.id, e.actor_id
from werkbank.event_log e
where coalesce(e.tenant = any((select tenants from werkbank.reader_scope)::text[]), (select tenants is null from werkbank.reader_scope));
comment on view werkbank.events is 'Who did what, and what scans found.';
comment on column werkbank.events.tenant is 'The tenant that the event is about. Null if it is about no single one.';
comment on column werkbank.events.at is 'When it happened.';
comment on column werkbank.events.type is 'A noun and a verb, such as job.cancelled.';
comment on column werkbank.events.actor is 'The name of the credential, or of the database user.';
comment on column werkbank.events.subject is 'The id or name of what it is about.';
comment on column werkbank.events.data is 'Details, which depend on the type. Never a secret.';
comment on column werkbank.events.id is 'Names the event. A smaller id may be committed later, so follow events with events.list.';
comment on column werkbank.events.actor_id is 'Tells apart actors of the same name: token:ID, oidc:…, static:ROLE or database:USER.';

-- ==== sql/views/findings.sql

create or replace view werkbank.job_findings as
select r.tenant, r.job_id, r.attempt, r.kind, f.fingerprint, f.severity
from werkbank.reported_findings r, unnest(r.fingerprints, r.severities) f (fingerprint, severity)
where coalesce(r.tenant = any((select tenants from werkbank.reader_scope)::text[]), true);

create or replace view werkbank.finding_sources as
select s.tenant, s.target_id, s.kind, s.fingerprint, s.scope, s.scanner, s.severity, s.status
from werkbank.sightings s
where s.status is not null and coalesce(s.tenant = any((select tenants from werkbank.reader_scope)::text[]), true);
comment on view werkbank.finding_sources is 'The scopes and scanners that now report each finding.';
comment on column werkbank.finding_sources.tenant is 'The tenant that owns the row.';
comment on column werkbank.finding_sources.target_id is 'What was scanned.';
comment on column werkbank.finding_sources.kind is 'finding or dast: whether the fingerprint is in findings or in dast_findings.';
comment on column werkbank.finding_sources.fingerprint is 'The name of the finding.';
comment on column werkbank.finding_sources.scope is 'The scope of the jobs that report it.';
comment on column werkbank.finding_sources.scanner is 'The tool that reports it.';
comment on column werkbank.finding_sources.severity is 'The severity that this source gives it.';
comment on column werkbank.finding_sources.status is 'The status that this source gives it.';

create or replace view werkbank.finding_history as
select * from (
  select c.tenant, c.target_id, c.kind, c.fingerprint, c.id as seq, c.at, c.change, c.job_id, c.actor, c.status, c.severity,
    c.previous_severity, c.note, c.until, c.reason
  from werkbank.finding_changes c
  union all
  select f.tenant, f.target_id, f.kind, f.fingerprint, 0::bigint, f.first_seen_at, 'found', f.first_job_id, null, null,
    coalesce((
      select c.previous_severity from werkbank.finding_changes c
      where (c.tenant, c.target_id, c.kind, c.fingerprint) = (f.tenant, f.target_id, f.kind, f.fingerprint) and c.change = 'rerated'
      order by c.id limit 1), f.severity),
    null, null, null::timestamptz, null
  from (
    select tenant, target_id, 'finding' collate "C" as kind, fingerprint, first_seen_at, first_job_id, severity from werkbank.findings
    union all
    select tenant, target_id, 'dast' collate "C", fingerprint, first_seen_at, first_job_id, severity from werkbank.dast_findings
  ) f
) h
where coalesce(h.tenant = any((select tenants from werkbank.reader_scope)::text[]), true);
comment on view werkbank.finding_history is 'Each change to each finding.';
comment on column werkbank.finding_history.tenant is 'The tenant that owns the row.';
comment on column werkbank.finding_history.target_id is 'What was scanned.';
comment on column werkbank.finding_history.kind is 'finding or dast: whether the fingerprint is in findings or in dast_findings.';
comment on column werkbank.finding_history.fingerprint is 'The name of the finding.';
comment on column werkbank.finding_history.seq is 'Puts the changes of one finding in order.';
comment on column werkbank.finding_history.at is 'When it happened.';
comment on column werkbank.finding_history.change is 'found, fixed, reopened, rerated, triaged or triage_ended.';
comment on column werkbank.finding_history.job_id is 'The job whose scan caused it.';
comment on column werkbank.finding_history.actor is 'The person who caused it.';
comment on column werkbank.finding_history.status is 'The status afterwards, or the verdict of a triage. Null for found.';
comment on column werkbank.finding_history.severity is 'The severity afterwards.';
comment on column werkbank.finding_history.previous_severity is 'For rerated, the severity before.';
comment on column werkbank.finding_history.note is 'The note of a triage.';
comment on column werkbank.finding_history.until is 'The end date of a triage.';
comment on column werkbank.finding_history.reason is 'Why a triage ended: taken_back, expired, reported_again or new_location.';

-- ==== sql/views/job-status.sql

create or replace view werkbank.job_status as
select j.tenant, j.id, j.type, j.target_id, j.executor, j.labels, s.status, s.attempts, s.leased_by, s.lease_expires_at,
  s.heartbeat_at, s.cancel_requested,
  case when s.status = 'queued' and s.attempts > 0 then (
    select a.error from werkbank.earlier_attempts a where a.tenant = j.tenant and a.job_id = j.id and a.attempt = s.attempts
  ) else s.error end as error,
  j.created_at, s.updated_at, s.finished_at, s.started_at, s.due_at, j.scope, j.priority, j.max_attempts,
  j.concurrency_key, j.needs, j.retry_of, s.progress, j.step, coalesce(j.after_jobs, '{}') as after_jobs,
  j.preview is not null as preview, coalesce(j.revision, s.revision) as revision,
  (select r.id from werkbank.jobs r where r.tenant = j.tenant and r.retry_of = j.id collate "default"
    order by r.seq desc limit 1) as retried_as
from werkbank.jobs j
join (
  select tenant, id,
    case when state <> 'active' then 'queued' when heartbeat_at is null then 'leased' else 'running' end as status,
    attempts, runner_id as leased_by, lease_expires_at, heartbeat_at, cancel_requested, null::text as error, updated_at,
    null::timestamptz as finished_at, leased_at as started_at, due_at, progress, null::text as revision
  from werkbank.live_jobs
  union all
  select tenant, id, status, attempts, runner_id, null::timestamptz, heartbeat_at, cancel_requested, error, finished_at,
    finished_at, started_at, null::timestamptz, progress, result ->> 'revision'
  from werkbank.finished_jobs
) s on s.tenant = j.tenant and s.id = j.id
where coalesce(j.tenant = any((select tenants from werkbank.reader_scope)::text[]), true);
comment on column werkbank.job_status.step is 'The job''s name within its submission.';
comment on column werkbank.job_status.after_jobs is 'The ids of the jobs that must end first, in any status.';
comment on column werkbank.job_status.preview is 'Whether the job''s findings leave its target unchanged.';
comment on column werkbank.job_status.revision is 'What was scanned, such as a commit.';
comment on column werkbank.job_status.retried_as is 'The id of the newest job that repeats this one.';

create or replace view werkbank.job_attempts as
select * from (
  select tenant, job_id, attempt, runner_id, started_at, finished_at, outcome, error from werkbank.earlier_attempts
  union all
  select tenant, id, attempts, runner_id, started_at, finished_at, outcome, error from werkbank.finished_jobs
) a
where outcome is not null and coalesce(tenant = any((select tenants from werkbank.reader_scope)::text[]), true);

-- ==== sql/views/job-texts.sql

create or replace view werkbank.job_log_entries as
select l.tenant, l.job_id, l.attempt, l.seq, l.text
from werkbank.job_logs l
where coalesce(l.tenant = any((select tenants from werkbank.reader_scope)::text[]), true);
comment on view werkbank.job_log_entries is 'The pieces of each attempt''s log, as its runner sent them.';
comment on column werkbank.job_log_entries.tenant is 'The tenant that owns the row.';
comment on column werkbank.job_log_entries.job_id is 'The id of the job.';
comment on column werkbank.job_log_entries.attempt is 'The attempt''s number, from 1.';
comment on column werkbank.job_log_entries.seq is 'Orders the pieces of one attempt.';
comment on column werkbank.job_log_entries.text is 'The text, which may hold several lines or part of one.';

create or replace view werkbank.job_outputs as
select a.tenant, a.job_id, a.attempt, shown.output, shown.warnings
from (
  select tenant, job_id, attempt, result from werkbank.earlier_attempts
  union all
  select tenant, id, attempts, result from werkbank.finished_jobs
) a
cross join lateral (select nullif(a.result -> 'output', 'null') as output, nullif(a.result -> 'warnings', '[]') as warnings) shown
where coalesce(shown.output, shown.warnings) is not null
  and coalesce(a.tenant = any((select tenants from werkbank.reader_scope)::text[]), true);
comment on view werkbank.job_outputs is 'Each attempt whose result had an output or warnings.';
comment on column werkbank.job_outputs.tenant is 'The tenant that owns the row.';
comment on column werkbank.job_outputs.job_id is 'The id of the job.';
comment on column werkbank.job_outputs.attempt is 'The attempt''s number, from 1.';
comment on column werkbank.job_outputs.output is 'What the handler returned as its output.';
comment on column werkbank.job_outputs.warnings is 'A list of texts, such as what a scan could not cover.';

-- ==== sql/views/queue.sql

create or replace view werkbank.queue_depth as
select tenant, executor,
  coalesce(sum(jobs) filter (where kind = 'ready'), 0)::integer as ready,
  coalesce(sum(jobs) filter (where kind = 'delayed'), 0)::integer as delayed,
  coalesce(sum(jobs) filter (where kind = 'blocked'), 0)::integer as blocked,
  coalesce(sum(jobs) filter (where kind = 'active'), 0)::integer as active,
  min(ready_at) filter (where kind = 'ready') as oldest_ready_at
from (
  select l.tenant, l.executor, count(*) as jobs, min(greatest(l.due_at, l.ready_at)) filter (where l.state = 'ready') as ready_at, case
    when l.state = 'active' then 'active'
    when l.state = 'needs' then 'blocked'
    when l.due_at > (select coalesce(nullif(current_setting('werkbank.now', true), '')::timestamptz, statement_timestamp()))
      then 'delayed'
    when l.concurrency_key is not null and (
      -- Subqueries that give a value are look-ups by key, whatever the statistics say.
      (select true from werkbank.live_jobs h
        where h.tenant = l.tenant and h.concurrency_key = l.concurrency_key and h.state = 'active' limit 1)
      or (select c.chain is distinct from l.chain from werkbank.chain_keys c
        where c.tenant = l.tenant and c.concurrency_key = l.concurrency_key)
    ) then 'blocked'
    else 'ready'
  end as kind
  from werkbank.live_jobs l where coalesce(l.tenant = any((select tenants from werkbank.reader_scope)::text[]), true)
  group by l.tenant, l.executor, kind
) counted
group by tenant, executor;
comment on column werkbank.queue_depth.blocked is 'Jobs that wait for their needs, or are due while another job or a chain holds their concurrency key.';
comment on column werkbank.queue_depth.oldest_ready_at is 'When the ready job that has waited longest became ready: due, and no longer waiting for a need or a key.';

create or replace view werkbank.active_leases as
select tenant, id as job_id, runner_id, heartbeat_at, lease_expires_at, cancel_requested, executor, attempts as attempt,
  leased_at as started_at, concurrency_key, progress
from werkbank.live_jobs where leased_at is not null and coalesce(tenant = any((select tenants from werkbank.reader_scope)::text[]), true);

create or replace view werkbank.held_chains as
select c.tenant, c.concurrency_key, c.first_job_id, c.held_since, array(
    select l.id from werkbank.live_jobs l
    where l.tenant = c.tenant and l.chain = c.chain and l.concurrency_key = c.concurrency_key order by l.seq
  ) as open_jobs
from werkbank.chain_keys c where coalesce(c.tenant = any((select tenants from werkbank.reader_scope)::text[]), true);
comment on view werkbank.held_chains is 'The concurrency keys that chains hold, also between their jobs.';
comment on column werkbank.held_chains.tenant is 'The tenant that owns the row.';
comment on column werkbank.held_chains.concurrency_key is 'The key that no job outside the chain can have.';
comment on column werkbank.held_chains.first_job_id is 'The job whose lease started the chain.';
comment on column werkbank.held_chains.held_since is 'When that lease was granted.';
comment on column werkbank.held_chains.open_jobs is 'The chain''s jobs that must end before the key is free. waiting_jobs says why one has not started.';

-- ==== sql/views/runners.sql

create or replace view werkbank.runner_sightings as
with held as (
  select coalesce(tenant, '*') as tenant, runner_id, max(coalesce(heartbeat_at, leased_at)) as heard_at
  from werkbank.live_jobs where state = 'active' group by runner_id, rollup (tenant)
)
select r.tenant, r.runner_id, r.executor, r.labels, r.types, r.first_seen_at,
  -- Rows that one request wrote are one runner. The same name in another tenant may be another's.
  greatest(r.last_seen_at, max(held.heard_at) over (partition by r.runner_id, r.last_seen_at)) as last_seen_at,
  r.features, r.lease_lost_at
from werkbank.runners r left join held on held.tenant = r.tenant and held.runner_id = r.runner_id;
comment on column werkbank.runner_sightings.features is 'What it and its server understand beyond plain jobs.';
comment on column werkbank.runner_sightings.lease_lost_at is 'When a lease of this runner last ran out.';

create or replace view werkbank.runner_status as
select distinct on (r.runner_id) r.runner_id, r.executor, r.labels, r.last_seen_at, coalesce(held.active, 0) as active, r.types,
  array_agg(r.tenant) over (partition by r.runner_id order by r.tenant rows between unbounded preceding and unbounded following)
    as tenants,
  exists(select from werkbank.drained_runners d where d.runner_id = r.runner_id) as drained
from werkbank.runner_sightings r
left join (
  select runner_id, count(*)::integer as active from werkbank.live_jobs
  where state = 'active' and coalesce(tenant = any((select tenants from werkbank.reader_scope)::text[]), true) group by runner_id
) held on held.runner_id = r.runner_id
where r.tenant = '*' or coalesce(r.tenant = any((select tenants from werkbank.reader_scope)::text[]), true)
order by r.runner_id, r.last_seen_at desc, r.tenant;
comment on column werkbank.runner_status.drained is 'Whether it was drained, and so gets no more jobs.';

-- ==== sql/views/schedule-status.sql

create or replace view werkbank.schedule_status as
select s.tenant, s.name, s.cron, s.timezone, s.overlap, s.paused, coalesce(s.next_run_at, s.jobs_next_run_at) as next_run_at,
  s.last_run_at, coalesce(s.last_job_ids, '{}') as last_job_ids, s.last_status, s.last_success_at,
  coalesce(s.failed_runs, 0) as failed_runs, coalesce(s.skipped_slots, 0) as skipped_slots, s.error, s.created_at,
  to_jsonb(array(
    -- An input's URL may be signed, and is then as secret as the environment.
    select (listed.job - 'inputs') #- '{runtime, env}'
    from jsonb_array_elements(coalesce(s.jobs, jsonb_build_array(s.job))) with ordinality listed (job, nth) order by nth
  )) as jobs
from werkbank.schedules s
where coalesce(s.tenant = any((select tenants from werkbank.reader_scope)::text[]), true);
comment on view werkbank.schedule_status is 'Every schedule, without the secrets of its jobs.';
comment on column werkbank.schedule_status.tenant is 'The tenant that owns the row.';
comment on column werkbank.schedule_status.name is 'The schedule''s name, unique within its tenant.';
comment on column werkbank.schedule_status.cron is 'When it fires.';
comment on column werkbank.schedule_status.timezone is 'The time zone in which cron is read.';
comment on column werkbank.schedule_status.overlap is 'skip or allow: whether it fires while its last run is not final.';
comment on column werkbank.schedule_status.paused is 'While true, it does not fire.';
comment on column werkbank.schedule_status.next_run_at is 'When it fires next. Null while it is paused.';
comment on column werkbank.schedule_status.last_run_at is 'When its last run was made.';
comment on column werkbank.schedule_status.last_job_ids is 'The jobs of its last run.';
comment on column werkbank.schedule_status.last_status is 'How its last run ended. Null until a server has seen that.';
comment on column werkbank.schedule_status.last_success_at is 'When a run last ended with every job succeeded.';
comment on column werkbank.schedule_status.failed_runs is 'How many runs have failed or expired since one succeeded.';
comment on column werkbank.schedule_status.skipped_slots is 'How many slots made no jobs because the run before had not ended.';
comment on column werkbank.schedule_status.error is 'Why it is due and cannot fire.';
comment on column werkbank.schedule_status.created_at is 'When it was created.';
comment on column werkbank.schedule_status.jobs is 'A list of the jobs that each run makes, without their inputs and runtime.env.';

-- ==== sql/views/tenants.sql

create or replace view werkbank.tenant_status as
select t.tenant, t.paused, t.max_active, t.max_queued, t.retention_days, t.created_at
from werkbank.tenants t
where coalesce(t.tenant = any((select tenants from werkbank.reader_scope)::text[]), true);
comment on view werkbank.tenant_status is 'Every tenant, with its limits.';
comment on column werkbank.tenant_status.tenant is 'The tenant''s name.';
comment on column werkbank.tenant_status.paused is 'While true, none of its jobs is leased.';
comment on column werkbank.tenant_status.max_active is 'How many of its jobs may be active at once. Null means no limit.';
comment on column werkbank.tenant_status.max_queued is 'How many of its jobs may be queued at once. Null means no limit.';
comment on column werkbank.tenant_status.retention_days is 'Final jobs are removed this many days after they end. Null keeps them.';
comment on column werkbank.tenant_status.created_at is 'When the tenant was created.';

-- ==== sql/views/waiting-jobs.sql

create or replace view werkbank.waiting_jobs as
with clock as materialized (
  select coalesce(nullif(current_setting('werkbank.now', true), '')::timestamptz, statement_timestamp()) as now
), recent_runners as materialized (
  select distinct tenant, executor, labels, types, features,
    exists(select from werkbank.drained_runners d where d.runner_id = r.runner_id) as drained
  from werkbank.runner_sightings r where last_seen_at >= (select now from clock) - interval '2 minutes'
), judged as (
  select l.tenant, l.id, l.executor, l.due_at, l.attempts, l.concurrency_key, l.chain,
    j.type, j.target_id, j.labels, j.priority,
    t.max_active, fleet.shortfall, case
      when t.paused then 'paused'
      when l.state = 'needs' then 'needs'
      when l.due_at > (select now from clock) then 'delayed'
      when l.concurrency_key is not null and (
        -- Subqueries that give a value are look-ups by key, whatever the statistics say.
        (select true from werkbank.live_jobs h
          where h.tenant = l.tenant and h.concurrency_key = l.concurrency_key and h.state = 'active' limit 1)
        or (select c.chain is distinct from l.chain from werkbank.chain_keys c
          where c.tenant = l.tenant and c.concurrency_key = l.concurrency_key)
      ) then 'concurrency_key'
      when t.at_limit then 'tenant_limit'
      when fleet.shortfall is not null then 'no_matching_runner'
      else 'in_line'
    end as reason
  from werkbank.live_jobs l
  -- OFFSET 0 lets Postgres remember the answer for each tenant.
  cross join lateral (
    select tenant, paused, max_active, max_active is not null and max_active <= (
      select count(*) from werkbank.live_jobs a where a.tenant = t.tenant and a.leased_at is not null) as at_limit
    from werkbank.tenants t where t.tenant = l.tenant offset 0
  ) t
  -- OFFSET 0 keeps this a look-up by key. A hash join would read all history.
  cross join lateral (
    select type, target_id, labels, priority, tenant, executor, coalesce(features, '{}') as features
    from werkbank.jobs j where j.tenant = l.tenant and j.id = l.id offset 0
  ) j
  -- Depends only on what the jobs of a lane share, so Postgres can remember the answer.
  cross join lateral (
    select case
      when bool_or(o.takes_type and o.labels @> j.labels and o.features @> j.features and not o.drained) then null
      when bool_or(o.takes_type and o.labels @> j.labels and o.features @> j.features)
        then 'Every runner that could take it is drained. Undo that, or start another.'
      when bool_or(o.takes_type and o.labels @> j.labels) then format(
        'It uses %s, which the runners that could take it, or the servers that they call, are too old to understand. Upgrade them.',
        array_to_string(j.features, ' and '))
      when count(*) = 0 then format('No %s runner has asked for this tenant''s jobs in the last two minutes. '
        'Start one, or give the job the executor of a runner that you have.', j.executor)
      when not bool_or(o.takes_type) then format(
        'No %s runner seen in the last two minutes takes the type "%s". Start one that does.', j.executor, j.type)
      else format('No %s runner seen in the last two minutes%s offers %s. Start one that does.', j.executor,
        case when not bool_and(o.takes_type) then format(' that takes the type "%s"', j.type) end,
        coalesce(
          (select case count(*) when 1 then 'the label ' else 'the labels ' end || string_agg('"' || label || '"', ', ')
            from unnest(j.labels) label
            where not exists(
              select from recent_runners where tenant in (j.tenant, '*') and executor = j.executor
                and coalesce(j.type = any(types), true) and label = any(labels))),
          'the labels "' || array_to_string(j.labels, '", "') || '" together'))
    end as shortfall
    from (
      select labels, features, drained, coalesce(j.type = any(types), true) as takes_type from recent_runners
      where tenant in (j.tenant, '*') and executor = j.executor
    ) o
  ) fleet
  where l.leased_at is null and coalesce(l.tenant = any((select tenants from werkbank.reader_scope)::text[]), true)
)
select tenant, id, reason, case reason
    when 'paused' then format('The tenant "%s" is paused. Resume it to let its jobs run.', tenant)
    when 'needs' then (
      select format('It needs %s %s%s to %s first.', case count(*) when 1 then 'the job' else 'the jobs' end,
        array_to_string((array_agg('"' || n.need_id || '"' order by n.need_id))[:5], ', '),
        case when count(*) > 5 then format(' and %s more', count(*) - 5) end,
        case when bool_and(n.any_status) then 'end' when bool_or(n.any_status) then 'succeed or end' else 'succeed' end)
      from werkbank.open_needs n where n.tenant = w.tenant and n.job_id = w.id)
    when 'delayed' then format('%s %s.',
      case
        when attempts = 0 then 'Its run_at holds it until'
        when (select a.outcome from werkbank.earlier_attempts a where a.tenant = w.tenant and a.job_id = w.id and a.attempt = w.attempts) = 'released'
          then 'Its runner put it back, and it is due again at'
        else format('Attempt %s failed, and the next is due at', attempts)
      end,
      to_char(due_at at time zone 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS"Z"'))
    when 'concurrency_key' then coalesce(
      (select format('The chain that began with the job "%s" holds the concurrency key "%s" until %s "%s"%s. %s',
          c.first_job_id, c.concurrency_key, case count(*) when 1 then 'the end of its job' else 'the end of its jobs' end,
          array_to_string((array_agg(m.id order by m.seq))[:5], '", "'), case when count(*) > 5 then ' and more' end,
          case when bool_or(m.state = 'active') then 'Wait for the chain, or cancel it.'
            else 'None of them is running: ask why they wait, or cancel them.' end)
        from werkbank.chain_keys c
        join werkbank.live_jobs m on m.tenant = c.tenant and m.chain = c.chain and m.concurrency_key = c.concurrency_key
        where c.tenant = w.tenant and c.concurrency_key = w.concurrency_key and c.chain is distinct from w.chain
        group by c.first_job_id, c.concurrency_key),
      (select format('The job "%s" holds the concurrency key "%s", on the runner "%s". Wait for that job to end, or cancel it.',
          h.id, h.concurrency_key, h.runner_id)
        from werkbank.live_jobs h where h.tenant = w.tenant and h.concurrency_key = w.concurrency_key and h.state = 'active'
        order by h.lane, h.due_at, h.seq limit 1),
      format('A chain has just ended, and is about to free the concurrency key "%s".', concurrency_key))
    when 'tenant_limit' then format('The tenant "%s" has reached its max_active of %s. %s', tenant, max_active,
      case max_active when 0 then 'Raise the limit.' else 'Wait for one of its jobs to end, or raise the limit.' end)
    when 'no_matching_runner' then shortfall
    else 'It is due, and a runner that can take it is up. It waits for its turn: more runners or a higher priority shorten the wait.'
  end as detail,
  type, target_id, executor, labels, priority, due_at
from judged w;

-- ==== sql/blobs.sql

create or replace trigger note_job_blobs after insert on werkbank.jobs
for each row when (new.details ? 'inputs') execute function werkbank.note_job_blobs();

create or replace trigger note_s3_removal after delete on werkbank.blobs
for each row when (old.storage = 's3') execute function werkbank.note_s3_removal();

-- ==== sql/events-jobs.sql

create or replace trigger record_retry after insert on werkbank.jobs
for each row when (new.retry_of is not null) execute function werkbank.on_job_retried();

-- ==== sql/events-triggers.sql

create or replace trigger record_event after insert or update on werkbank.tenants
for each row execute function werkbank.on_tenant_written();

create or replace trigger record_event after insert or update of revoked_at on werkbank.tokens
for each row execute function werkbank.on_token_written();

create or replace trigger record_event after insert or delete or update of cron, timezone, overlap, paused, job on werkbank.schedules
for each row execute function werkbank.on_schedule_written();

-- ==== sql/events.sql

create or replace trigger append_only before update of id, tenant, at, type, actor, actor_id, subject, data on werkbank.event_log
for each statement execute function werkbank.refuse_event_change();

-- ==== sql/findings-triage.sql

create or replace trigger apply_triage before update of triaged_at on werkbank.findings
for each row when (new.triaged_at is not null) execute function werkbank.apply_triage('finding');

create or replace trigger apply_triage before update of triaged_at on werkbank.dast_findings
for each row when (new.triaged_at is not null) execute function werkbank.apply_triage('dast');

-- ==== sql/schedules.sql

create or replace trigger forget_replaced_jobs before update of job on werkbank.schedules
for each row when (old.jobs is not null and new.saved_at is not distinct from old.saved_at)
execute function werkbank.forget_replaced_jobs();

create or replace trigger begin_run before update of last_job_id on werkbank.schedules
for each row when (new.last_job_id is not null and new.last_job_id is distinct from old.last_job_id)
execute function werkbank.begin_schedule_run();

-- ==== sql/tenants-delete.sql

create or replace trigger delete_schedules before delete on werkbank.tenants
for each row execute function werkbank.on_tenant_deleted();

create or replace trigger delete_data after delete on werkbank.tenants
for each row execute function werkbank.on_tenant_deleted();

create or replace trigger inherit_nothing after insert on werkbank.tenants
for each row execute function werkbank.on_tenant_name_taken();

-- ==== sql/webhooks.sql

create or replace trigger record_event after insert or delete on werkbank.webhooks
for each row execute function werkbank.on_webhook_written();

-- ==== sql/comments/blobs.sql
comment on table werkbank.blobs is 'Internal. The files that were uploaded, as inputs or as artifacts. A tenant stores each content once.';
comment on column werkbank.blobs.tenant is 'The tenant that owns the row.';
comment on column werkbank.blobs.id is 'Names the content in blob_chunks or in S3. Only who uploaded the file learns it.';
comment on column werkbank.blobs.sha256 is 'The digest of the content, in lower-case hex.';
comment on column werkbank.blobs.size is 'The length of the content, in bytes.';
comment on column werkbank.blobs.stored is 'False until the whole content has arrived and its digest has been checked.';
comment on column werkbank.blobs.storage is 'Where the content is: postgres or s3.';
comment on column werkbank.blobs.is_input is 'Whether a job may name it by its digest. False while it was only uploaded as an artifact.';
comment on column werkbank.blobs.check_at is 'When retention next asks whether anything refers to it.';
comment on column werkbank.blobs.created_at is 'When its upload began.';
comment on table werkbank.blob_chunks is 'Internal. The content of the blobs that are kept in Postgres. May hold secrets.';
comment on column werkbank.blob_chunks.tenant is 'The tenant that owns the row.';
comment on column werkbank.blob_chunks.blob_id is 'The blob that the chunk is a part of.';
comment on column werkbank.blob_chunks.seq is 'The chunk''s place in the blob, from 0.';
comment on column werkbank.blob_chunks.data is 'The bytes.';
comment on table werkbank.s3_removals is 'Internal. The S3 objects of deleted blobs, which a server has yet to remove.';
comment on column werkbank.s3_removals.object is 'The object''s name, without the prefix.';
comment on column werkbank.s3_removals.due_at is 'When a server next tries to remove it.';
comment on table werkbank.job_blobs is 'Internal. The blobs that each job names in its inputs, which retention must keep.';
comment on column werkbank.job_blobs.tenant is 'The tenant that owns the row.';
comment on column werkbank.job_blobs.job_id is 'The job.';
comment on column werkbank.job_blobs.sha256 is 'The blob''s digest. The server need not have it: it may be in a runner''s own store.';
comment on table werkbank.artifacts is 'Internal. The files that each attempt left. They go with their job.';
comment on column werkbank.artifacts.tenant is 'The tenant that owns the row.';
comment on column werkbank.artifacts.job_id is 'The job.';
comment on column werkbank.artifacts.attempt is 'The attempt that left the file.';
comment on column werkbank.artifacts.path is 'Its path in the workspace, such as out/trivy.sarif.';
comment on column werkbank.artifacts.sha256 is 'The digest of the blob that holds it.';
comment on column werkbank.artifacts.size is 'Its length in bytes.';
comment on column werkbank.artifacts.created_at is 'When it was kept.';

-- ==== sql/comments/bookkeeping.sql
comment on column werkbank.runners.lease_lost_at is 'When a lease of this runner last ran out.';
comment on column werkbank.runners.features is 'What it and its server understand beyond plain jobs.';
comment on column werkbank.new_throughput.id is 'The order in which counts were added.';
comment on column werkbank.sweeper.last_gap is 'The time between the last two sweeps.';
comment on table werkbank.drained_runners is 'Internal. Runners that finish their jobs and get no more.';
comment on column werkbank.drained_runners.runner_id is 'The name that the runner gives itself.';
comment on column werkbank.drained_runners.drained_at is 'When it was drained.';

-- ==== sql/comments/events.sql
comment on table werkbank.event_log is 'Internal. Who did what, and what scans found. Read it through the view events.';
comment on column werkbank.event_log.id is 'Names the event. Ids are drawn before the commit, so they are no cursor.';
comment on column werkbank.event_log.place is 'Its place in the feed, given after its commit. Null until then.';
comment on column werkbank.event_log.tenant is 'The tenant that it is about. Null if it is about no single one.';
comment on column werkbank.event_log.at is 'When it was recorded.';
comment on column werkbank.event_log.type is 'A noun and a verb, such as job.cancelled.';
comment on column werkbank.event_log.actor is 'The name of the credential or of the database user.';
comment on column werkbank.event_log.actor_id is 'Tells apart actors of the same name.';
comment on column werkbank.event_log.subject is 'The id or name of what it is about.';
comment on column werkbank.event_log.data is 'Details, which depend on the type. Never a secret.';

-- ==== sql/comments/findings-state.sql
comment on table werkbank.sightings is 'Internal. The latest word of one source on one finding.';
comment on column werkbank.sightings.tenant is 'The tenant that owns the row.';
comment on column werkbank.sightings.target_id is 'What was scanned.';
comment on column werkbank.sightings.kind is 'finding or dast: whether the fingerprint is in findings or in dast_findings.';
comment on column werkbank.sightings.fingerprint is 'The name of the finding.';
comment on column werkbank.sightings.scope is 'The scope of the jobs.';
comment on column werkbank.sightings.source is 'The scanner''s name without its edition.';
comment on column werkbank.sightings.scanner is 'The scanner''s name as it last gave it.';
comment on column werkbank.sightings.status is 'The status that it gave the finding. Null if it no longer reports it.';
comment on column werkbank.sightings.severity is 'The severity that it last gave.';
comment on column werkbank.sightings.scan_began_at is 'When the scan that gave this word began. A later complete scan that agrees is noted only in sources.';
comment on column werkbank.sightings.closed_by_job_id is 'The job that no longer reported it.';
comment on column werkbank.sightings.reported_as is 'The fingerprint that it last reported, if that is not the finding''s name.';
comment on column werkbank.sightings.digest is 'A hash of all that it last reported, by which an unchanged result is known.';
comment on column werkbank.sightings.match is 'Hashes by which a later result is recognised as the same finding.';
comment on column werkbank.sightings.rule_id is 'The rule that it last reported.';
comment on column werkbank.sightings.cve is 'The CVE that it last reported.';
comment on column werkbank.sightings.aliases is 'The other ids that it last reported.';
comment on column werkbank.sightings.file_path is 'The file that it last reported.';
comment on column werkbank.sightings.line_number is 'The line that it last reported.';
comment on column werkbank.sightings.component is 'The package that it last reported.';
comment on column werkbank.sightings.endpoint is 'The URL that it last reported.';
comment on column werkbank.sightings.parameter is 'The parameter that it last reported.';
comment on table werkbank.sources is 'Internal. A scope and a scanner of a target, with the times that put its scans in order.';
comment on column werkbank.sources.tenant is 'The tenant that owns the row.';
comment on column werkbank.sources.target_id is 'What was scanned.';
comment on column werkbank.sources.scope is 'The scope of the jobs.';
comment on column werkbank.sources.source is 'The scanner''s name without its edition.';
comment on column werkbank.sources.last_began_at is 'When its newest scan began.';
comment on column werkbank.sources.complete_began_at is 'When its newest complete scan began. Older scans no longer count.';
comment on column werkbank.sources.complete_job_id is 'The job of that scan.';
comment on column werkbank.sources.digest is 'A hash of that job''s result, if it was the last to be stored and was stored whole.';
comment on column werkbank.sources.digest_version is 'The version in which that result left the target.';
comment on table werkbank.sbom_scans is 'Internal. The scan that last replaced the SBOM of a target and scope.';
comment on column werkbank.sbom_scans.tenant is 'The tenant that owns the row.';
comment on column werkbank.sbom_scans.target_id is 'What was scanned.';
comment on column werkbank.sbom_scans.scope is 'The scope of the jobs.';
comment on column werkbank.sbom_scans.began_at is 'When it began. Older scans no longer count.';
comment on table werkbank.target_versions is 'Internal. Lets a result that was matched against a target''s findings notice that they have changed since.';
comment on column werkbank.target_versions.tenant is 'The tenant that owns the row.';
comment on column werkbank.target_versions.target_id is 'What was scanned.';
comment on column werkbank.target_versions.version is 'Changes whenever a sighting of the target does.';
comment on column werkbank.target_versions.reserved_by is 'The scan that met a change and is being matched again.';
comment on column werkbank.target_versions.reserved_until is 'Until when other scans give way to it.';
comment on table werkbank.target_scans is 'Internal. The last scans of a target and scope. Jobs that end at once may each write a row, so that none waits.';
comment on column werkbank.target_scans.tenant is 'The tenant that owns the row.';
comment on column werkbank.target_scans.target_id is 'What was scanned.';
comment on column werkbank.target_scans.scope is 'The scope of the jobs.';
comment on column werkbank.target_scans.id is 'Tells such rows apart.';
comment on column werkbank.target_scans.scanned_at is 'When the last scan ended.';
comment on column werkbank.target_scans.job_id is 'Its job.';
comment on column werkbank.target_scans.good_at is 'When the last scan that succeeded and was not incomplete ended.';
comment on column werkbank.target_scans.good_job_id is 'Its job.';
comment on table werkbank.finding_changes is 'Internal. The rows of finding_history, but for found, which the finding itself records.';
comment on column werkbank.finding_changes.tenant is 'The tenant that owns the row.';
comment on column werkbank.finding_changes.target_id is 'What was scanned.';
comment on column werkbank.finding_changes.kind is 'finding or dast: whether the fingerprint is in findings or in dast_findings.';
comment on column werkbank.finding_changes.fingerprint is 'The name of the finding.';
comment on column werkbank.finding_changes.id is 'Puts the changes of one finding in order.';
comment on column werkbank.finding_changes.at is 'When it happened.';
comment on column werkbank.finding_changes.change is 'fixed, reopened, rerated, triaged or triage_ended.';
comment on column werkbank.finding_changes.job_id is 'The job whose scan caused it.';
comment on column werkbank.finding_changes.actor is 'The person who caused it.';
comment on column werkbank.finding_changes.status is 'The status afterwards, or the verdict of a triage.';
comment on column werkbank.finding_changes.severity is 'The severity afterwards.';
comment on column werkbank.finding_changes.previous_severity is 'For rerated, the severity before.';
comment on column werkbank.finding_changes.note is 'The note of a triage.';
comment on column werkbank.finding_changes.until is 'The end date of a triage.';
comment on column werkbank.finding_changes.reason is 'Why a triage ended.';
comment on table werkbank.preview_findings is 'Internal. What a preview reported, which is kept apart from its target.';
comment on column werkbank.preview_findings.tenant is 'The tenant that owns the row.';
comment on column werkbank.preview_findings.job_id is 'The id of the job.';
comment on column werkbank.preview_findings.attempt is 'The attempt''s number, from 1.';
comment on column werkbank.preview_findings.kind is 'finding or dast: whether the fingerprint is in findings or in dast_findings.';
comment on column werkbank.preview_findings.fingerprint is 'The name of the target''s finding that it matches, or else a free one.';
comment on column werkbank.preview_findings.is_new is 'Whether the target did not have it when the preview ended.';
comment on column werkbank.preview_findings.matches is 'Whether it is the target''s finding of that name, whose triage then covers it.';
comment on column werkbank.preview_findings.finding is 'The columns that it would have as a finding.';

-- ==== sql/comments/findings.sql
comment on column werkbank.findings.scope is 'The scope of the source whose text it shows. finding_sources has them all.';
comment on column werkbank.findings.fingerprint is 'The name under which it was first stored. It never changes.';
comment on column werkbank.findings.scanner is 'The tool whose text it shows.';
comment on column werkbank.findings.severity is 'critical, high, medium, low or info: the highest among its sources.';
comment on column werkbank.findings.triaged_by is 'Who triaged it. Null if it has no triage.';
comment on column werkbank.findings.triaged_at is 'When it was triaged.';
comment on column werkbank.dast_findings.scope is 'The scope of the source whose text it shows. finding_sources has them all.';
comment on column werkbank.dast_findings.fingerprint is 'The name under which it was first stored. It never changes.';
comment on column werkbank.dast_findings.scanner is 'The tool whose text it shows.';
comment on column werkbank.dast_findings.severity is 'critical, high, medium, low or info: the highest among its sources.';
comment on column werkbank.dast_findings.triaged_by is 'Who triaged it. Null if it has no triage.';
comment on column werkbank.dast_findings.triaged_at is 'When it was triaged.';
comment on column werkbank.findings.aliases is 'Its ids other than cve, such as a GHSA.';
comment on column werkbank.findings.first_job_id is 'The job that first reported it. Null if a version that did not record this stored it.';
comment on column werkbank.findings.fixed_at is 'When its status became fixed. Null while it is not, or if a version that did not record this closed it.';
comment on column werkbank.findings.fixed_by_job_id is 'The job whose scan showed that it is gone.';
comment on column werkbank.findings.scan_status is 'The status that its sources give it, apart from any triage. Null if none reports it.';
comment on column werkbank.findings.triage_status is 'The verdict of its triage, which is kept while the finding is fixed.';
comment on column werkbank.findings.triage_until is 'When its triage ends, if it does.';
comment on column werkbank.findings.triage_version is 'Rises each time that its triage is set or ends.';
comment on column werkbank.findings.locations is 'Its places after the first, as a JSON list of objects with file_path and line_number.';
comment on column werkbank.dast_findings.aliases is 'Its ids other than cve, such as a GHSA.';
comment on column werkbank.dast_findings.first_job_id is 'The job that first reported it. Null if a version that did not record this stored it.';
comment on column werkbank.dast_findings.fixed_at is 'When its status became fixed. Null while it is not, or if a version that did not record this closed it.';
comment on column werkbank.dast_findings.fixed_by_job_id is 'The job whose scan showed that it is gone.';
comment on column werkbank.dast_findings.scan_status is 'The status that its sources give it, apart from any triage. Null if none reports it.';
comment on column werkbank.dast_findings.triage_status is 'The verdict of its triage, which is kept while the finding is fixed.';
comment on column werkbank.dast_findings.triage_until is 'When its triage ends, if it does.';
comment on column werkbank.dast_findings.triage_version is 'Rises each time that its triage is set or ends.';
comment on column werkbank.dast_findings.cve is 'The id of the known vulnerability.';
comment on column werkbank.sbom_entries.type is 'The kind of component, such as library.';
comment on column werkbank.sbom_entries.licenses is 'The parts of license, if it has several.';
comment on column werkbank.sbom_entries.scan_began_at is 'When the newest scan that listed it began.';
comment on column werkbank.reported_findings.statuses is 'The statuses that the attempt gave them, in the same order. Null if a version that did not record this stored them.';
comment on column werkbank.reported_findings.digest is 'A hash of the result, if a later one that is the same may use these lists again.';

-- ==== sql/comments/jobs.sql
comment on table werkbank.jobs is 'What each job asks for. A row is written once, and only set_priority changes it. For where a job stands, see job_status.';
comment on column werkbank.jobs.step is 'The job''s name within its submission.';
comment on column werkbank.jobs.after_jobs is 'The ids of the jobs that must end first, in any status. Null means none.';
comment on column werkbank.jobs.keep_key is 'True if the job holds its concurrency key together with others of its submission, and otherwise null.';
comment on column werkbank.jobs.dedupe is 'The key by which repeats of the job are found, and which of them to keep.';
comment on column werkbank.jobs.preview is 'True if the job''s findings must not change its target, and otherwise null.';
comment on column werkbank.jobs.revision is 'What is scanned, such as a commit.';
comment on column werkbank.jobs.submitted_by is 'The id of the credential that submitted the job. Null for SQL and for older jobs.';
comment on column werkbank.jobs.trace is 'The W3C trace context of the enqueue.';
comment on column werkbank.jobs.features is 'What a server and runner must understand to lease the job. Null means nothing special.';
comment on column werkbank.finished_jobs.created_at is 'As in jobs, for listing those that did not succeed. It may be null for one that did.';
comment on column werkbank.finished_jobs.seq is 'As in jobs. Null where created_at is.';

-- ==== sql/comments/live.sql
comment on column werkbank.live_jobs.created_at is 'As in jobs.';
comment on column werkbank.live_jobs.ready_at is 'When the job last stopped waiting for a need, a key or an earlier attempt. Wait times count from here or due_at, whichever is later.';
comment on column werkbank.live_jobs.type is 'As in jobs, for metrics.';
comment on column werkbank.live_jobs.timeout_secs is 'As in jobs, so that a sweep need not read that table.';
comment on column werkbank.live_jobs.chain is 'Shared by the jobs that hold their keys as one: the seq of the first.';
comment on column werkbank.lane_marks.label is 'The one label under which leases find the mark. Empty if the lane has none.';
comment on column werkbank.lane_marks.features is 'The features of the lane''s jobs.';
comment on column werkbank.open_needs.need_id is 'The job that must end first.';
comment on column werkbank.open_needs.any_status is 'Whether any final status will do, as for after.';
comment on table werkbank.rechecks is 'Internal. Jobs and keys whose waiting jobs must be looked at again. The servers'' upkeep works through it, and each lease a little.';
comment on table werkbank.chain_keys is 'Internal. The concurrency keys that chains hold. See the view held_chains.';
comment on column werkbank.chain_keys.tenant is 'The tenant that owns the row.';
comment on column werkbank.chain_keys.concurrency_key is 'The key that is held.';
comment on column werkbank.chain_keys.chain is 'As in live_jobs.';
comment on column werkbank.chain_keys.first_job_id is 'The job whose lease started the chain.';
comment on column werkbank.chain_keys.held_since is 'When that lease was granted.';
comment on table werkbank.dedupe_keys is 'Internal. The newest job of each dedupe key. Enqueues lock its rows.';
comment on column werkbank.dedupe_keys.tenant is 'The tenant that owns the row.';
comment on column werkbank.dedupe_keys.key is 'The dedupe key, with what sets previews and submitters apart.';
comment on column werkbank.dedupe_keys.job_id is 'The newest job with the key. It may have ended.';

-- ==== sql/comments/schedules.sql
comment on column werkbank.schedules.job is 'The job to make, or the first of jobs, with its defaults filled in. May hold secrets.';
comment on column werkbank.schedules.next_run_at is 'The next slot. Null while paused, when none is left, or if the schedule has jobs.';
comment on column werkbank.schedules.last_job_id is 'The last job of its last run.';
comment on column werkbank.schedules.jobs is 'What to make in place of job, for a chain or a job that version 0.1 would misread. May hold secrets.';
comment on column werkbank.schedules.jobs_next_run_at is 'The next slot of a schedule that has jobs. Version 0.1 does not know this column, so it never fires one.';
comment on column werkbank.schedules.saved_at is 'When a server that knows the column jobs last stored the schedule.';
comment on column werkbank.schedules.last_job_ids is 'The jobs of its last run.';
comment on column werkbank.schedules.last_run_at is 'When its last run was made.';
comment on column werkbank.schedules.last_status is 'How its last run ended. Null until a server has seen that.';
comment on column werkbank.schedules.last_success_at is 'When a run last ended with every job succeeded.';
comment on column werkbank.schedules.failed_runs is 'How many runs have failed or expired since one succeeded. Null for none.';
comment on column werkbank.schedules.skipped_slots is 'How many slots made no jobs because the run before had not ended. Null for none.';
comment on column werkbank.schedules.last_skipped_at is 'The last such slot.';
comment on column werkbank.schedules.error is 'Why the schedule is due and cannot fire.';
comment on table werkbank.schedule_runs is 'Internal. The runs of schedules whose end no server has seen yet.';
comment on column werkbank.schedule_runs.tenant is 'The tenant that owns the row.';
comment on column werkbank.schedule_runs.name is 'The schedule''s name.';
comment on column werkbank.schedule_runs.last_job_id is 'The last of its jobs, which names the run.';
comment on column werkbank.schedule_runs.job_ids is 'The jobs of the run.';
comment on column werkbank.schedule_runs.check_at is 'When to look next whether they have ended.';

-- ==== sql/comments/tenants.sql
comment on column werkbank.tenants.max_queued is 'How many of its jobs may be queued at once. Null means no limit.';
comment on column werkbank.tokens.role is 'admin, operator, submitter, viewer or runner.';
comment on column werkbank.tokens.previews_only is 'Whether it may submit and import nothing but previews.';
comment on table werkbank.deleted_tenants is 'Internal. The names of deleted tenants, under which data may be left.';
comment on column werkbank.deleted_tenants.name is 'The tenant''s name.';
comment on column werkbank.deleted_tenants.deleted_at is 'When it was deleted.';
comment on column werkbank.deleted_tenants.purge_at is 'When the next batch of its data is to be removed. Null once none is left.';

-- ==== sql/comments/webhooks.sql
comment on table werkbank.webhooks is 'Internal. Where events are sent. Its addresses and keys are secrets.';
comment on column werkbank.webhooks.id is 'Names the webhook in lists and for deleting. No secret.';
comment on column werkbank.webhooks.tenant is 'The tenant whose events it gets.';
comment on column werkbank.webhooks.url is 'The receiver''s address, whose path may be a secret.';
comment on column werkbank.webhooks.secret is 'The key that signs its requests.';
comment on column werkbank.webhooks.types is 'The types of event that it gets.';
comment on column werkbank.webhooks.min_severity is 'It hears of no finding below this severity. Null means all.';
comment on column werkbank.webhooks.created_at is 'When it was created. It gets no earlier event.';
comment on column werkbank.webhooks.last_attempt_at is 'When a request to it last ended.';
comment on column werkbank.webhooks.last_outcome is 'How that request ended.';
comment on column werkbank.webhooks.last_delivered_at is 'When it last accepted a request.';
comment on table werkbank.webhook_deliveries is 'Internal. The events that a webhook has yet to accept.';
comment on column werkbank.webhook_deliveries.tenant is 'The tenant that owns the row.';
comment on column werkbank.webhook_deliveries.webhook_id is 'The id of the webhook.';
comment on column werkbank.webhook_deliveries.event_id is 'The id of the event.';
comment on column werkbank.webhook_deliveries.attempts is 'How often it has been taken for sending.';
comment on column werkbank.webhook_deliveries.due_at is 'When a server may next take it.';

-- ==== sql/lease-lanes.sql
comment on type werkbank.lane_quota is
  'Internal. How many jobs one round of a lease may take from a lane. turn numbers the tenants from 1. A null quota means that the lane has nothing to give.';

-- ####################################################################################################
-- Part 5. Run the one-time steps, such as filling new columns
-- ####################################################################################################

-- From sql/once/enqueuer-batches.sql
-- Whoever may call enqueue may also call enqueue_batch, without the roles being set up again.
do $$
declare
  v_role regrole;
begin
  for v_role in
    select granted.grantee from pg_proc p, aclexplode(p.proacl) granted
    where p.oid = 'werkbank.enqueue(jsonb)'::regprocedure and granted.grantee <> 0
  loop
    execute format('grant execute on function werkbank.enqueue_batch(jsonb, jsonb) to %s', v_role);
  end loop;
end $$;

-- From sql/once/findings-sightings.sql
-- Each rescan updates every row that it reports. With half of each page free, the new version of a row fits beside the
-- old one, so no index is touched and only the changed bytes are logged.
alter table werkbank.findings set (fillfactor = 50);
alter table werkbank.dast_findings set (fillfactor = 50);
alter table werkbank.sbom_entries set (fillfactor = 50);

-- Trying to compress hashes costs time and saves nothing.
alter table werkbank.reported_findings alter column fingerprints set storage external;

-- Until now a triage overwrote the status and kept scans from closing a finding, so nothing says whether a triaged
-- finding is still there. It counts as reported until the next complete scan.
update werkbank.findings
set scan_status = case when triaged_at is null then nullif(status, 'fixed') else 'open' end,
  triage_status = case when triaged_at is not null then status end, triage_version = (triaged_at is not null)::integer,
  fixed_at = case when status = 'fixed' then triaged_at end, first_job_id = case when first_seen_at = last_seen_at then last_job_id end
where triaged_at is not null or status <> 'open' or first_seen_at = last_seen_at;

update werkbank.dast_findings
set scan_status = case when triaged_at is null then nullif(status, 'fixed') else 'open' end,
  triage_status = case when triaged_at is not null then status end, triage_version = (triaged_at is not null)::integer,
  fixed_at = case when status = 'fixed' then triaged_at end, first_job_id = case when first_seen_at = last_seen_at then last_job_id end
where triaged_at is not null or status <> 'open' or first_seen_at = last_seen_at;

insert into werkbank.sightings (tenant, target_id, kind, fingerprint, scope, source, scanner, status, severity, scan_began_at,
  rule_id, cve, file_path, line_number, component, endpoint, parameter)
select tenant, target_id, 'finding', fingerprint, scope, werkbank.source_of(scanner), scanner, scan_status, severity, last_seen_at,
  rule_id, cve, file_path, line_number, component, null, null
from werkbank.findings
union all
select tenant, target_id, 'dast', fingerprint, scope, werkbank.source_of(scanner), scanner, scan_status, severity, last_seen_at,
  rule_id, null, null, null, null, endpoint, parameter
from werkbank.dast_findings;

insert into werkbank.finding_changes (tenant, target_id, kind, fingerprint, at, change, actor, status, severity, note)
select tenant, target_id, 'finding', fingerprint, triaged_at, 'triaged', triaged_by, status, severity, note
from werkbank.findings where triaged_at is not null
union all
select tenant, target_id, 'dast', fingerprint, triaged_at, 'triaged', triaged_by, status, severity, note
from werkbank.dast_findings where triaged_at is not null;

-- The last scan of each scope is the last that reported something. It was good unless its job is known to have failed.
insert into werkbank.target_scans (tenant, target_id, scope, scanned_at, job_id, good_at, good_job_id)
select seen.tenant, seen.target_id, seen.scope, seen.last_seen_at, seen.last_job_id,
  case when job.id is null then seen.last_seen_at end, case when job.id is null then seen.last_job_id end
from (
  select distinct on (tenant, target_id, scope) * from (
    select tenant, target_id, scope, last_seen_at, last_job_id from werkbank.findings
    union select tenant, target_id, scope, last_seen_at, last_job_id from werkbank.dast_findings
    union select tenant, target_id, scope, last_seen_at, last_job_id from werkbank.sbom_entries
  ) scans order by tenant, target_id, scope, last_seen_at desc
) seen
left join werkbank.finished_jobs job on job.tenant = seen.tenant and job.id = seen.last_job_id and job.status <> 'succeeded';

-- A scan that is running now, and began before the SBOM was stored, must not put back an older one.
insert into werkbank.sbom_scans (tenant, target_id, scope, began_at)
select tenant, target_id, scope, min(last_seen_at) from werkbank.sbom_entries group by tenant, target_id, scope;

insert into werkbank.target_versions (tenant, target_id, version)
select tenant, target_id, gen_random_uuid() from werkbank.target_scans group by tenant, target_id;

-- From sql/once/queue-new-columns.sql
update werkbank.lane_marks set label = labels[1] where cardinality(labels) > 0;
update werkbank.live_jobs l set created_at = j.created_at, type = j.type, timeout_secs = j.timeout_secs
from werkbank.jobs j where j.tenant = l.tenant and j.id = l.id;
update werkbank.finished_jobs f set created_at = j.created_at, seq = j.seq
from werkbank.jobs j where f.status <> 'succeeded' and j.tenant = f.tenant and j.id = f.id;

-- From sql/once/queue-room-for-leases.sql
-- A lease gives each job a second entry in this index. With room for it on the page, Postgres need not first search the
-- page for entries to merge or remove, which took 13% of its instructions for a batch of empty jobs.
alter index werkbank.live_jobs_pkey set (fillfactor = 45);

-- From sql/once/schedules-last-runs.sql
-- The last run of each stored schedule, so that its outcome is recorded too.
update werkbank.schedules s
set last_job_ids = array[last_job_id],
  last_run_at = (select j.created_at from werkbank.jobs j where j.tenant = s.tenant and j.id = s.last_job_id collate "C")
where last_job_id is not null;
insert into werkbank.schedule_runs (tenant, name, last_job_id, job_ids, check_at)
select tenant, name, last_job_id, last_job_ids, '-infinity' from werkbank.schedules where last_job_id is not null;

-- ####################################################################################################
-- Part 6. Set the rights, and record this migration
-- ####################################################################################################

call werkbank.guard_tenant_readers();
revoke execute on all routines in schema werkbank from public;
insert into werkbank.migrations (name) values ('0007_version_0_2');
