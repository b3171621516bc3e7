BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('2');
CREATE TABLE blocks (
	run INTEGER NOT NULL, 
	name VARCHAR NOT NULL, 
	process INTEGER NOT NULL, 
	"offset" BIGINT NOT NULL, 
	part INTEGER NOT NULL, 
	labels TEXT NOT NULL, 
	data BLOB NOT NULL, exact BOOLEAN DEFAULT 0 NOT NULL, 
	PRIMARY KEY (run, name, process, "offset", part)
)
 WITHOUT ROWID

;
INSERT INTO "blocks" VALUES(1,'tokens',0,0,0,'{}',X'0000408074D2DA410000000000000000000000000000F03F',0);
INSERT INTO "blocks" VALUES(1,'tokens',0,0,1,'{}',X'5B313830303030303030322E302C20302E352C20313138303539313632303731373431313330333432355D2C',1);
CREATE TABLE documents (
	run INTEGER NOT NULL, 
	kind VARCHAR NOT NULL, 
	"key" VARCHAR NOT NULL, 
	data TEXT NOT NULL, 
	PRIMARY KEY (run, kind, "key")
);
INSERT INTO "documents" VALUES(1,'host','0','{"uid":"pod","pod":"pod-0","node":null,"role":"","slot":null,"generation":0,"job_restarts":0,"trainers":[],"restarts":[],"rank":null,"accelerator":false,"created":"2026-12-26T11:31:39.774262Z","started":"2026-12-26T11:31:39.774262Z","phase":"Running","terminating":null,"deadline":null,"gone":false,"injected":true,"problem":null,"exits":[],"disruption":null,"disrupted":null,"number":0,"attempt":0,"joined":"2026-12-26T11:31:39.774262Z","reported":true,"drained":false,"unavailable":{}}');
INSERT INTO "documents" VALUES(1,'names','','{"recorded":["tokens"]}');
INSERT INTO "documents" VALUES(1,'process','0','{"number":0,"host":0,"key":"p","attempt":0,"state":{"pid":0,"started":0.0,"rank":null,"forked":false,"framework":null,"slot":0,"container":null,"profiler_port":null,"shares_profiler":false,"tpu_ports":[],"gcs_path":null,"stores_points":false,"dropped":{},"fault":null,"suspected_fault":null,"thread_fault":null,"non_finite":null,"ended":null,"replacing":false,"interrupted":false,"killed":false,"warnings":[]},"pulse":null,"offset":2,"lost":{}}');
CREATE TABLE runs (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	uid VARCHAR NOT NULL, 
	namespace VARCHAR NOT NULL, 
	data TEXT NOT NULL, 
	UNIQUE (uid)
);
INSERT INTO "runs" VALUES(1,'run-1','team','{"uid":"run-1","namespace":"team","name":"run-1","workload":{"kind":"JobSet","name":"job","uid":"run-1","api_version":null},"created":"2026-12-26T11:31:39.758960Z","finished":null,"phase":"Pending","display_name":"","run_group":"","gcs_path":null,"attempt":0,"step":null,"health":"Unknown","attempts":[{"number":0,"generation":0,"started":"2026-12-26T11:31:39.774262Z","ended":null,"first_step":null,"last_step":null,"first_progress":null,"last_progress":null,"baselines":{},"unseen":false,"awaits_evidence":true}],"options":{},"warnings":[],"last_capture_id":null,"blamed_nodes":{}}');
CREATE TABLE samples (
	run INTEGER NOT NULL, 
	span INTEGER NOT NULL, 
	time DOUBLE NOT NULL, 
	host INTEGER NOT NULL, 
	layout INTEGER NOT NULL, 
	data BLOB NOT NULL, 
	PRIMARY KEY (run, span, time, host, layout)
);
CREATE INDEX ix_runs_namespace ON runs (namespace);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('runs',1);
COMMIT;
