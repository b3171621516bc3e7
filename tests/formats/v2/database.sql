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
INSERT INTO "blocks" VALUES(1,'loss',0,0,0,'{}',X'0000000000408F4000000000000000000000000000000000',0);
INSERT INTO "blocks" VALUES(1,'loss',1,0,0,'{}',X'0000000000408F4000000000000000000000000000000000',0);
INSERT INTO "blocks" VALUES(1,'loss',2,0,0,'{}',X'0000000000408F400000000000000000000000000000F03F',0);
INSERT INTO "blocks" VALUES(1,'loss',3,0,0,'{}',X'0000000000408F400000000000000000000000000000F03F',0);
INSERT INTO "blocks" VALUES(1,'loss',4,0,0,'{}',X'0000000000408F4000000000000000000000000000000040',0);
INSERT INTO "blocks" VALUES(1,'loss',5,0,0,'{}',X'0000000000408F4000000000000000000000000000000040',0);
INSERT INTO "blocks" VALUES(1,'tokens',4,1,0,'{}',X'0000408074D2DA410000000000000000000000000000F03F',0);
INSERT INTO "blocks" VALUES(1,'tokens',4,1,1,'{}',X'5B313830303030303030322E302C20302E352C20313138303539313632303731373431313330333432355D2C',1);
CREATE TABLE documents (
	run INTEGER NOT NULL, 
	kind VARCHAR NOT NULL, 
	"key" VARCHAR NOT NULL, 
	data TEXT NOT NULL, 
	PRIMARY KEY (run, kind, "key")
);
INSERT INTO "documents" VALUES(1,'layout','0','{"number":0,"series":[{"name":"duty","labels":{}}]}');
INSERT INTO "documents" VALUES(1,'names','','{"recorded":["loss","tokens"]}');
INSERT INTO "documents" VALUES(1,'host','4','{"uid":"pod-2-0","pod":"pod-2-0","node":null,"role":"","slot":"0","generation":2,"job_restarts":0,"trainers":[],"restarts":[],"rank":null,"accelerator":false,"created":"2026-12-26T19:38:48.166575Z","started":"2026-12-26T19:38:53.166575Z","phase":"Running","terminating":null,"deadline":null,"gone":false,"injected":true,"problem":null,"exits":[],"disruption":null,"disrupted":null,"number":4,"attempt":2,"joined":"2026-12-26T19:38:48.166575Z","reported":true,"drained":true,"unavailable":{},"folded":{"count":0,"cut_off":false,"warnings":[]}}');
INSERT INTO "documents" VALUES(1,'process','4','{"number":4,"host":4,"key":"p","attempt":2,"state":{"pid":0,"started":1798313934.166575,"rank":5,"knows_rank":true,"forked":false,"framework":null,"slot":0,"container":null,"profiler_port":null,"shares_profiler":false,"tpu_ports":[],"gcs_path":null,"stores_points":false,"dropped":{"full":1},"fault":null,"suspected_fault":null,"thread_fault":null,"non_finite":null,"ended":null,"replacing":false,"interrupted":false,"killed":false,"warnings":[]},"pulse":{"time":1798314008.166575,"first_step":80,"step":130,"rewound":0,"first_advanced":1798313948.166575,"advances":50,"advanced":1798314008.166575,"gaps":[],"tracing":false,"current":null,"stack":[],"lines":[]},"offset":3,"lost":{}}');
INSERT INTO "documents" VALUES(1,'host','5','{"uid":"pod-2-1","pod":"pod-2-1","node":null,"role":"","slot":"1","generation":2,"job_restarts":0,"trainers":[],"restarts":[],"rank":null,"accelerator":false,"created":"2026-12-26T19:38:48.166575Z","started":"2026-12-26T19:38:53.166575Z","phase":"Running","terminating":null,"deadline":null,"gone":false,"injected":true,"problem":null,"exits":[],"disruption":null,"disrupted":null,"number":5,"attempt":2,"joined":"2026-12-26T19:38:48.166575Z","reported":true,"drained":false,"unavailable":{},"folded":{"count":0,"cut_off":false,"warnings":[]}}');
INSERT INTO "documents" VALUES(1,'process','5','{"number":5,"host":5,"key":"p","attempt":2,"state":{"pid":0,"started":1798313934.166575,"rank":6,"knows_rank":true,"forked":false,"framework":null,"slot":0,"container":null,"profiler_port":null,"shares_profiler":false,"tpu_ports":[],"gcs_path":null,"stores_points":false,"dropped":{"full":1},"fault":null,"suspected_fault":null,"thread_fault":null,"non_finite":null,"ended":null,"replacing":false,"interrupted":false,"killed":false,"warnings":[]},"pulse":{"time":1798314008.166575,"first_step":80,"step":130,"rewound":0,"first_advanced":1798313948.166575,"advances":50,"advanced":1798314008.166575,"gaps":[],"tracing":false,"current":null,"stack":[],"lines":[]},"offset":1,"lost":{}}');
INSERT INTO "documents" VALUES(1,'incident','0','{"kind":"Crash","started":"2026-12-26T19:36:49.166575Z","summary":"Rank 5 (pod-0-0) exited with code 3.","advice":"Start with this host''s stack and logs. The others'' errors are its echo.","culprits":[{"pod":"pod-0-0","node":null,"rank":5,"location":null,"stack":[]}],"evidence":["rank 5 (pod-0-0) exited with code 3","rank 6 (pod-0-1) exited with code 4"],"exception":null,"number":0,"attempt":0,"detected":"2026-12-26T19:40:29.812077Z","resolved":"2026-12-26T19:37:28.220509Z","capture":null,"count":1,"occurrences":[{"attempt":0,"started":"2026-12-26T19:36:49.166575Z","resolved":"2026-12-26T19:37:28.220509Z","host":0,"source":"host 0: train 1798313809.166575","marks":["86fef111f84a"],"hidden":false}]}');
INSERT INTO "documents" VALUES(1,'incident','1','{"kind":"Crash","started":"2026-12-26T19:38:29.166575Z","summary":"Rank 5 (pod-1-0) exited with code 3.","advice":"Start with this host''s stack and logs. The others'' errors are its echo.","culprits":[{"pod":"pod-1-0","node":null,"rank":5,"location":null,"stack":[]}],"evidence":["rank 5 (pod-1-0) exited with code 3","rank 6 (pod-1-1) exited with code 4"],"exception":null,"number":1,"attempt":1,"detected":"2026-12-26T19:40:29.812077Z","resolved":"2026-12-26T19:39:08.220476Z","capture":null,"count":1,"occurrences":[{"attempt":1,"started":"2026-12-26T19:38:29.166575Z","resolved":"2026-12-26T19:39:08.220476Z","host":2,"source":"host 2: train 1798313909.166575","marks":["86fef111f84a"],"hidden":false}]}');
INSERT INTO "documents" VALUES(1,'archive','','{"next_host":6,"next_process":6,"dropped":{"full":4},"incomplete":["pod-0-1","pod-1-1"],"attempts":{"0":{"running":1798313733.166575,"any_started":true,"blind":false,"stretches":[{"start":1798313748.179636,"end":1798313808.179636,"first_step":0,"last_step":50}]},"1":{"running":1798313833.166575,"any_started":true,"blind":false,"stretches":[{"start":1798313848.2205086,"end":1798313908.2205086,"first_step":40,"last_step":90}]}}}');
CREATE TABLE ended_processes (
	run INTEGER NOT NULL, 
	host INTEGER NOT NULL, 
	"key" VARCHAR NOT NULL, 
	number INTEGER NOT NULL, 
	attempt INTEGER NOT NULL, 
	rank BIGINT, 
	forked BOOLEAN NOT NULL, 
	"offset" BIGINT NOT NULL, 
	data TEXT NOT NULL, 
	PRIMARY KEY (run, host, "key")
);
INSERT INTO "ended_processes" VALUES(1,0,'p',0,0,5,0,1,'{"number":0,"host":0,"key":"p","attempt":0,"state":{"started":1798313734.166575,"rank":5,"dropped":{"full":1}},"pulse":{"time":1798313808.166575,"first_step":0,"step":50,"first_advanced":1798313748.166575,"advances":50,"advanced":1798313808.166575},"offset":1}');
INSERT INTO "ended_processes" VALUES(1,1,'p',1,0,6,0,1,'{"number":1,"host":1,"key":"p","attempt":0,"state":{"started":1798313734.166575,"rank":6,"dropped":{"full":1}},"pulse":{"time":1798313808.166575,"first_step":0,"step":50,"first_advanced":1798313748.166575,"advances":50,"advanced":1798313808.166575},"offset":1}');
INSERT INTO "ended_processes" VALUES(1,2,'p',2,1,5,0,1,'{"number":2,"host":2,"key":"p","attempt":1,"state":{"started":1798313834.166575,"rank":5,"dropped":{"full":1}},"pulse":{"time":1798313908.166575,"first_step":40,"step":90,"first_advanced":1798313848.166575,"advances":50,"advanced":1798313908.166575},"offset":1}');
INSERT INTO "ended_processes" VALUES(1,3,'p',3,1,6,0,1,'{"number":3,"host":3,"key":"p","attempt":1,"state":{"started":1798313834.166575,"rank":6,"dropped":{"full":1}},"pulse":{"time":1798313908.166575,"first_step":40,"step":90,"first_advanced":1798313848.166575,"advances":50,"advanced":1798313908.166575},"offset":1}');
CREATE TABLE outbox (
	run INTEGER NOT NULL, 
	id BIGINT NOT NULL, 
	data TEXT NOT NULL, 
	PRIMARY KEY (run, id)
);
INSERT INTO "outbox" VALUES(1,1798314029385926689,'{"type":"status"}');
CREATE TABLE past_hosts (
	run INTEGER NOT NULL, 
	uid VARCHAR NOT NULL, 
	data TEXT NOT NULL, 
	PRIMARY KEY (run, uid)
);
INSERT INTO "past_hosts" VALUES(1,'pod-0-0','{"uid":"pod-0-0","pod":"pod-0-0","node":null,"role":"","slot":"0","generation":0,"job_restarts":0,"trainers":[],"restarts":[],"rank":5,"accelerator":false,"created":"2026-12-26T19:35:28.166575Z","started":"2026-12-26T19:35:33.166575Z","phase":"Failed","terminating":null,"deadline":null,"gone":false,"injected":true,"problem":null,"exits":[{"container":"train","code":3,"reason":"","time":"2026-12-26T19:36:49.166575Z","started":null}],"disruption":null,"disrupted":null,"number":0,"attempt":0,"joined":"2026-12-26T19:35:28.166575Z","reported":true,"drained":true,"unavailable":{},"folded":{"count":0,"cut_off":false,"warnings":[]},"reporting":false,"stuck":false,"helper":false,"profiler":false,"sdk":true,"cut_off":false,"ranks":[5]}');
INSERT INTO "past_hosts" VALUES(1,'pod-0-1','{"uid":"pod-0-1","pod":"pod-0-1","node":null,"role":"","slot":"1","generation":0,"job_restarts":0,"trainers":[],"restarts":[],"rank":6,"accelerator":false,"created":"2026-12-26T19:35:28.166575Z","started":"2026-12-26T19:35:33.166575Z","phase":"Failed","terminating":null,"deadline":null,"gone":false,"injected":true,"problem":null,"exits":[{"container":"train","code":4,"reason":"","time":"2026-12-26T19:36:54.166575Z","started":null}],"disruption":null,"disrupted":null,"number":1,"attempt":0,"joined":"2026-12-26T19:35:28.166575Z","reported":true,"drained":false,"unavailable":{},"folded":{"count":0,"cut_off":false,"warnings":[]},"reporting":false,"stuck":false,"helper":false,"profiler":false,"sdk":true,"cut_off":false,"ranks":[6]}');
INSERT INTO "past_hosts" VALUES(1,'pod-1-0','{"uid":"pod-1-0","pod":"pod-1-0","node":null,"role":"","slot":"0","generation":1,"job_restarts":0,"trainers":[],"restarts":[],"rank":5,"accelerator":false,"created":"2026-12-26T19:37:08.166575Z","started":"2026-12-26T19:37:13.166575Z","phase":"Failed","terminating":null,"deadline":null,"gone":false,"injected":true,"problem":null,"exits":[{"container":"train","code":3,"reason":"","time":"2026-12-26T19:38:29.166575Z","started":null}],"disruption":null,"disrupted":null,"number":2,"attempt":1,"joined":"2026-12-26T19:37:08.166575Z","reported":true,"drained":true,"unavailable":{},"folded":{"count":0,"cut_off":false,"warnings":[]},"reporting":false,"stuck":false,"helper":false,"profiler":false,"sdk":true,"cut_off":false,"ranks":[5]}');
INSERT INTO "past_hosts" VALUES(1,'pod-1-1','{"uid":"pod-1-1","pod":"pod-1-1","node":null,"role":"","slot":"1","generation":1,"job_restarts":0,"trainers":[],"restarts":[],"rank":6,"accelerator":false,"created":"2026-12-26T19:37:08.166575Z","started":"2026-12-26T19:37:13.166575Z","phase":"Failed","terminating":null,"deadline":null,"gone":false,"injected":true,"problem":null,"exits":[{"container":"train","code":4,"reason":"","time":"2026-12-26T19:38:34.166575Z","started":null}],"disruption":null,"disrupted":null,"number":3,"attempt":1,"joined":"2026-12-26T19:37:08.166575Z","reported":true,"drained":false,"unavailable":{},"folded":{"count":0,"cut_off":false,"warnings":[]},"reporting":false,"stuck":false,"helper":false,"profiler":false,"sdk":true,"cut_off":false,"ranks":[6]}');
CREATE TABLE run_sizes (
	run INTEGER NOT NULL, 
	bytes BIGINT NOT NULL, 
	PRIMARY KEY (run)
);
INSERT INTO "run_sizes" VALUES(1,5652);
CREATE TABLE runs (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	uid VARCHAR NOT NULL, 
	namespace VARCHAR NOT NULL, 
	data TEXT NOT NULL, 
	UNIQUE (uid)
);
INSERT INTO "runs" VALUES(1,'run-1','team','{"uid":"run-1","namespace":"team","name":"run-1","workload":{"kind":"JobSet","name":"job","uid":"run-1","api_version":null},"created":"2026-12-26T19:35:28.166575Z","finished":"2026-12-26T19:40:28.166575Z","phase":"Cancelled","display_name":"","run_group":"","gcs_path":null,"attempt":2,"step":130,"health":"Unknown","attempts":[{"number":0,"generation":0,"started":"2026-12-26T19:35:28.166575Z","ended":"2026-12-26T19:37:08.166575Z","first_step":0,"last_step":50,"first_progress":"2026-12-26T19:35:48.179636Z","last_progress":"2026-12-26T19:36:48.179636Z","baselines":{},"unseen":false,"awaits_evidence":false},{"number":1,"generation":1,"started":"2026-12-26T19:37:08.166575Z","ended":"2026-12-26T19:38:48.166575Z","first_step":40,"last_step":90,"first_progress":"2026-12-26T19:37:28.220509Z","last_progress":"2026-12-26T19:38:28.220509Z","baselines":{},"unseen":false,"awaits_evidence":false},{"number":2,"generation":2,"started":"2026-12-26T19:38:48.166575Z","ended":"2026-12-26T19:40:28.166575Z","first_step":80,"last_step":130,"first_progress":"2026-12-26T19:39:08.220476Z","last_progress":"2026-12-26T19:40:08.220476Z","baselines":{},"unseen":false,"awaits_evidence":false}],"options":{},"warnings":["w"],"last_capture_id":null,"blamed_nodes":{}}');
CREATE TABLE samples (
	run INTEGER NOT NULL, 
	span INTEGER NOT NULL, 
	time DOUBLE NOT NULL, 
	host INTEGER NOT NULL, 
	layout INTEGER NOT NULL, 
	data BLOB NOT NULL, 
	PRIMARY KEY (run, span, time, host, layout)
);
INSERT INTO "samples" VALUES(1,0,1.79831377816657495493e+09,0,0,X'0000000000000000');
INSERT INTO "samples" VALUES(1,0,1.79831377816657495493e+09,1,0,X'000000000000F03F');
INSERT INTO "samples" VALUES(1,0,1.79831387816657495498e+09,2,0,X'0000000000000000');
INSERT INTO "samples" VALUES(1,0,1.79831387816657495498e+09,3,0,X'000000000000F03F');
INSERT INTO "samples" VALUES(1,0,1.79831397816657495491e+09,4,0,X'0000000000000000');
INSERT INTO "samples" VALUES(1,0,1.79831397816657495491e+09,5,0,X'000000000000F03F');
CREATE TABLE tombstones (
	run INTEGER NOT NULL, 
	uid VARCHAR NOT NULL, 
	namespace VARCHAR NOT NULL, 
	name VARCHAR NOT NULL, 
	expires DOUBLE NOT NULL, 
	purged BOOLEAN NOT NULL, 
	PRIMARY KEY (run)
);
INSERT INTO "tombstones" VALUES(2,'gone','team','gone',1.82985002928707504278e+09,1);
CREATE INDEX ix_runs_namespace ON runs (namespace);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('runs',2);
COMMIT;
