-- `shapetune export` of release 0.2.0, as SQL. The built-in sets are left out, and the binaries are cut short, with digests to match.
BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0002');
CREATE TABLE binaries (
	digest TEXT NOT NULL, 
	code BLOB NOT NULL, 
	PRIMARY KEY (digest)
);
INSERT INTO "binaries" VALUES('6de6a641d445988074327afe4b4f6e80d2ef52bd1ff4f5daafe8a3b3aaa08572',X'7F454C4602010100000000000000000000');
INSERT INTO "binaries" VALUES('9995f9fdeac8f8d9c05c6d40c7e3a403f4c1ad19816ee989c06b0d2403170bf3',X'7F454C4602010100000000000000000001');
CREATE TABLE changes (
	id TEXT NOT NULL, 
	at DOUBLE NOT NULL, 
	token TEXT NOT NULL, 
	who TEXT NOT NULL, 
	action TEXT NOT NULL, 
	name TEXT NOT NULL, 
	version TEXT, 
	replaced TEXT, 
	device TEXT, 
	"key" TEXT, 
	detail TEXT, 
	PRIMARY KEY (id)
);
INSERT INTO "changes" VALUES('ccd13c8c84d54319b34388a4a62afa49',1.79891251767142224308e+09,'service','service (someone@somewhere)','register','set-5e059a89','12e2e9a4f3de27cddd43fec7',NULL,NULL,NULL,NULL);
INSERT INTO "changes" VALUES('d1813e2a868b4baf8f6488b232f13719',1.79891252205911755563e+09,'service','service (someone@somewhere)','pin','set-5e059a89','12e2e9a4f3de27cddd43fec7',NULL,'cpu-amd-epyc-0f1c5cb5.7857205e','N=100','slow');
INSERT INTO "changes" VALUES('40633e90000e4324bcac5d486edb37b6',1.79891252228245782855e+09,'service','service (someone@somewhere)','register','set-96c87769','61167bbd6051c7623d7b91e3',NULL,NULL,NULL,NULL);
CREATE TABLE counters (
	device TEXT NOT NULL, 
	name TEXT NOT NULL, 
	label TEXT NOT NULL, 
	value DOUBLE NOT NULL, 
	PRIMARY KEY (device, name, label), 
	FOREIGN KEY(device) REFERENCES devices (id)
);
INSERT INTO "counters" VALUES('cpu-amd-epyc-0f1c5cb5.7857205e','candidate_failures','runtime_error',3.0);
INSERT INTO "counters" VALUES('cpu-amd-epyc-0f1c5cb5.7857205e','jobs','done',3.0);
INSERT INTO "counters" VALUES('cpu-amd-epyc-0f1c5cb5.7857205e','tune_seconds','3.0',1.0);
INSERT INTO "counters" VALUES('cpu-amd-epyc-0f1c5cb5.7857205e','tune_seconds','sum',2.88279845600004591688e+00);
INSERT INTO "counters" VALUES('cpu-amd-epyc-0f1c5cb5.7857205e','tune_seconds','1.0',2.0);
CREATE TABLE devices (
	id TEXT NOT NULL, 
	name TEXT NOT NULL, 
	hardware TEXT NOT NULL, 
	toolchain JSON NOT NULL, 
	properties JSON NOT NULL, 
	last_started_at DOUBLE NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "devices" VALUES('cpu-amd-epyc-0f1c5cb5.7857205e','AMD EPYC','cpu-amd-epyc-0f1c5cb5','{"c": "cc (Debian 12.2.0-14+deb12u1) 12.2.0", "c++": "c++ (Debian 12.2.0-14+deb12u1) 12.2.0", "python": "3.11", "cores": "2", "numpy": "2.4.6", "scipy": "1.17.1", "torch": "2.13.0+cpu"}','{"kind": "cpu", "cores": 2, "memory_bytes": 25276125184, "cache_bytes": 33554432, "vector_bytes": 64, "compute_capability": 0, "warp_size": 0, "max_threads": 0, "shared_bytes": 0, "peak_bytes": 2926872716.1452117, "peak_ops": 26231716626.380756, "launch_overhead": 1.936899999988029e-09}',1.79891251539243888848e+09);
CREATE TABLE faults (
	version TEXT NOT NULL, 
	device TEXT NOT NULL, 
	"key" TEXT NOT NULL, 
	candidate TEXT NOT NULL, 
	status TEXT NOT NULL, 
	detail TEXT NOT NULL, 
	problem JSON NOT NULL, 
	PRIMARY KEY (version, device, "key", candidate), 
	FOREIGN KEY(device) REFERENCES devices (id), 
	FOREIGN KEY(version) REFERENCES set_versions (version)
);
INSERT INTO "faults" VALUES('12e2e9a4f3de27cddd43fec7','cpu-amd-epyc-0f1c5cb5.7857205e','N=100','crash','runtime_error','it crashed: SIGSEGV (Segmentation fault)','{"N": 100}');
INSERT INTO "faults" VALUES('12e2e9a4f3de27cddd43fec7','cpu-amd-epyc-0f1c5cb5.7857205e','N=1','crash','runtime_error','it crashed: SIGSEGV (Segmentation fault)','{"N": 1}');
INSERT INTO "faults" VALUES('12e2e9a4f3de27cddd43fec7','cpu-amd-epyc-0f1c5cb5.7857205e','N=2','crash','runtime_error','it crashed: SIGSEGV (Segmentation fault)','{"N": 2}');
CREATE TABLE imported_tunes (
	id TEXT NOT NULL, 
	name TEXT NOT NULL, 
	about JSON NOT NULL, 
	results JSON NOT NULL, 
	created_at DOUBLE NOT NULL, 
	PRIMARY KEY (id)
);
CREATE TABLE jobs (
	id TEXT NOT NULL, 
	slot TEXT NOT NULL, 
	version TEXT NOT NULL, 
	device TEXT NOT NULL, 
	"key" TEXT NOT NULL, 
	problem JSON NOT NULL, 
	cold BOOLEAN NOT NULL, 
	force BOOLEAN NOT NULL, 
	status TEXT NOT NULL, 
	attempts BIGINT NOT NULL, 
	cached BOOLEAN NOT NULL, 
	conclusive BOOLEAN NOT NULL, 
	detail TEXT, 
	winner JSON, 
	progress JSON, 
	timings JSON, 
	created_at DOUBLE NOT NULL, 
	ended_at DOUBLE, budget JSON, priority BIGINT DEFAULT '100' NOT NULL, token TEXT, ticket TEXT, ticketed_at DOUBLE, worker TEXT, vetted BOOLEAN DEFAULT 0 NOT NULL, provisional JSON, search JSON, 
	PRIMARY KEY (id), 
	FOREIGN KEY(device) REFERENCES devices (id), 
	FOREIGN KEY(version) REFERENCES set_versions (version)
);
INSERT INTO "jobs" VALUES('54c694c3567b47f4bb9a76fce12793df','957d15286f064159a2f3f156a1c78e4d','12e2e9a4f3de27cddd43fec7','cpu-amd-epyc-0f1c5cb5.7857205e','N=100','{"N": 100}',0,0,'done',1,0,0,NULL,'{"name": "k", "tunable": "k", "params": {}, "time_us": 0.011588, "spread": 0.0994, "roofline": null, "speedup": null, "optimization_factor": null, "requires": [], "serves_key": true, "pinned": false, "build": {"digest": "6de6a641d445988074327afe4b4f6e80d2ef52bd1ff4f5daafe8a3b3aaa08572", "symbols": ["shapetune_0_0"], "unit": "86202936be788f481561fe1cbf2584ce", "alignment": 16}}',NULL,'{"total": 2.0806533459999628, "compiling": 1.3281141949998982, "running": 0.3102031429996259, "compiled": 3}',1.79891251775679898261e+09,1.79891252007441806797e+09,NULL,100,'service','5b70796cb78d4b4fa35e8c1550ff86bc',1.7989125177750170231e+09,'22042e08180a4bbebe7290c5de8e0fbb',0,NULL,NULL);
INSERT INTO "jobs" VALUES('9b5c0f6115fc4f6bb9798f463755501e','0a1fd44dc9645a97985b59b8cb881056','12e2e9a4f3de27cddd43fec7','cpu-amd-epyc-0f1c5cb5.7857205e','N=1','{"N": 1}',0,0,'done',1,0,0,NULL,'{"name": "k", "tunable": "k", "params": {}, "time_us": 0.003446, "spread": 0.0479, "roofline": null, "speedup": null, "optimization_factor": null, "requires": [], "serves_key": true, "pinned": false, "build": {"digest": "6de6a641d445988074327afe4b4f6e80d2ef52bd1ff4f5daafe8a3b3aaa08572", "symbols": ["shapetune_0_0"], "unit": "86202936be788f481561fe1cbf2584ce", "alignment": 16}}',NULL,'{"total": 0.32736756000008427, "compiling": 0.00023133300010158564, "running": 0.1379536259996712, "compiled": 0}',1.79891252060961794848e+09,1.79891252113861227035e+09,NULL,1000,'service','934d24077b1547bcb2395580884f3ba7',1.79891252066299176222e+09,'22042e08180a4bbebe7290c5de8e0fbb',0,NULL,NULL);
INSERT INTO "jobs" VALUES('e9e57433ad10498883fc7041cdc0ce2c','6134e7b852da89dc00c88b8824ef6bd8','12e2e9a4f3de27cddd43fec7','cpu-amd-epyc-0f1c5cb5.7857205e','N=2','{"N": 2}',0,0,'done',1,0,0,NULL,'{"name": "k", "tunable": "k", "params": {}, "time_us": 0.004256, "spread": 0.0941, "roofline": null, "speedup": null, "optimization_factor": null, "requires": [], "serves_key": true, "pinned": false, "build": {"digest": "6de6a641d445988074327afe4b4f6e80d2ef52bd1ff4f5daafe8a3b3aaa08572", "symbols": ["shapetune_0_0"], "unit": "86202936be788f481561fe1cbf2584ce", "alignment": 16}}',NULL,'{"total": 0.4747775499999989, "compiling": 0.00018606599951453973, "running": 0.15323856600025465, "compiled": 0}',1.79891252060961890227e+09,1.79891252181849384305e+09,NULL,1000,'service','061eb731617a4d2c8a86e149865e789f',1.79891252068198180197e+09,'22042e08180a4bbebe7290c5de8e0fbb',0,NULL,NULL);
INSERT INTO "jobs" VALUES('05965bbc991343e695c3c2e480f93203','d76b32a7b4e00afd3f7613efb80b8dd9','61167bbd6051c7623d7b91e3','cpu-amd-epyc-0f1c5cb5.7857205e','N=100','{"N": 100}',0,0,'queued',0,0,0,NULL,NULL,'{"entered": 1, "planned": 1, "best": null}',NULL,1.79891252236312746996e+09,NULL,NULL,100,'service','441847ddf9064cffa3861f0600a972e5',1.79891252276899528501e+09,NULL,0,NULL,NULL);
CREATE TABLE measurements (
	job TEXT NOT NULL, 
	position BIGINT NOT NULL, 
	candidate TEXT NOT NULL, 
	status TEXT NOT NULL, 
	seconds DOUBLE, 
	spread DOUBLE, 
	samples JSON NOT NULL, 
	checked BOOLEAN NOT NULL, 
	detail TEXT, 
	PRIMARY KEY (job, position), 
	FOREIGN KEY(job) REFERENCES jobs (id)
);
INSERT INTO "measurements" VALUES('54c694c3567b47f4bb9a76fce12793df',0,'k','measured',1.15879999998957927155e-08,9.94131860845433312778e-02,'[9.68399999923264e-09, 1.1987999999907296e-08, 1.1587999999895793e-08]',1,NULL);
INSERT INTO "measurements" VALUES('54c694c3567b47f4bb9a76fce12793df',1,'slow','eliminated',4.5601111110392539838e-06,NULL,'[4.560111111039254e-06]',1,NULL);
INSERT INTO "measurements" VALUES('54c694c3567b47f4bb9a76fce12793df',2,'crash','runtime_error',NULL,NULL,'[]',0,'it crashed: SIGSEGV (Segmentation fault)');
INSERT INTO "measurements" VALUES('9b5c0f6115fc4f6bb9798f463755501e',0,'k','measured',3.44599999990702354595e-09,4.78816019058047812051e-02,'[3.184999999739091e-09, 3.515000000064994e-09, 3.4459999999070235e-09]',1,NULL);
INSERT INTO "measurements" VALUES('9b5c0f6115fc4f6bb9798f463755501e',1,'slow','eliminated',3.96644444444760324586e-06,NULL,'[3.966444444447603e-06]',1,NULL);
INSERT INTO "measurements" VALUES('9b5c0f6115fc4f6bb9798f463755501e',2,'crash','runtime_error',NULL,NULL,'[]',0,'it crashed: SIGSEGV (Segmentation fault)');
INSERT INTO "measurements" VALUES('e9e57433ad10498883fc7041cdc0ce2c',0,'k','measured',4.25600000003578650712e-09,9.41024435815251830694e-02,'[4.336999999798863e-09, 4.2560000000357865e-09, 3.536000000026185e-09]',1,NULL);
INSERT INTO "measurements" VALUES('e9e57433ad10498883fc7041cdc0ce2c',1,'slow','eliminated',4.38792857142862e-06,NULL,'[4.38792857142862e-06]',1,NULL);
INSERT INTO "measurements" VALUES('e9e57433ad10498883fc7041cdc0ce2c',2,'crash','runtime_error',NULL,NULL,'[]',0,'it crashed: SIGSEGV (Segmentation fault)');
CREATE TABLE misses (
	name TEXT NOT NULL, 
	device TEXT NOT NULL, 
	"key" TEXT NOT NULL, 
	shape JSON, 
	count BIGINT NOT NULL, 
	last_at DOUBLE NOT NULL, 
	PRIMARY KEY (name, device, "key"), 
	FOREIGN KEY(device) REFERENCES devices (id)
);
INSERT INTO "misses" VALUES('set-5e059a89','cpu-amd-epyc-0f1c5cb5.7857205e','N=100','{"N": 100}',1,1.79891251826359224318e+09);
INSERT INTO "misses" VALUES('set-96c87769','cpu-amd-epyc-0f1c5cb5.7857205e','N=100','{"N": 100}',1,1.79891252261165428163e+09);
CREATE TABLE revision (
	id BIGINT NOT NULL, 
	count BIGINT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "revision" VALUES(1,0);
CREATE TABLE set_versions (
	version TEXT NOT NULL, 
	name TEXT NOT NULL, 
	document JSON NOT NULL, 
	builtin BOOLEAN NOT NULL, 
	created_at DOUBLE NOT NULL, 
	PRIMARY KEY (version)
);
INSERT INTO "set_versions" VALUES('12e2e9a4f3de27cddd43fec7','set-5e059a89','{"name": "set-5e059a89", "args": [{"name": "x", "dtype": "float32", "shape": ["N"]}, {"name": "y", "dtype": "float32", "shape": ["N"], "role": "out"}, {"name": "n", "dtype": "int32", "value": "N"}], "reference": {"entry": "f", "language": "python", "source": "def f(x): return 2 * x"}, "tunables": [{"entry": "f", "language": "c", "source": "\nvoid f(float *x, float *y, int n) {\nfor (int i = 0; i < n; i++) y[i] = 2 * x[i];\n}\n", "name": "k"}, {"entry": "f", "language": "c", "source": "\nvoid f(float *x, float *y, int n) {\n\n#ifdef __CUDA_ARCH__\nfor (long long began = clock64(); clock64() - began < 4LL * (9000););\n#else\nfor (volatile int wait = 0; wait < 9000; wait = wait + 1);\n#endif\nfor (int i = 0; i < n; i++) y[i] = 2 * x[i];\n}\n", "name": "slow"}, {"entry": "f", "language": "c", "source": "\nvoid f(float *x, float *y, int n) {\n*(volatile float *)((unsigned long)n * 8) = 1;\n}\n", "name": "crash"}]}',0,1.79891251767099499703e+09);
INSERT INTO "set_versions" VALUES('61167bbd6051c7623d7b91e3','set-96c87769','{"name": "set-96c87769", "args": [{"name": "x", "dtype": "float32", "shape": ["N"]}, {"name": "y", "dtype": "float32", "shape": ["N"], "role": "out"}, {"name": "n", "dtype": "int32", "value": "N"}], "reference": {"entry": "f", "language": "python", "source": "def f(x): return 2 * x"}, "tunables": [{"entry": "f", "language": "python", "source": "import time\ndef f(x):\n    time.sleep(0.5)\n    return 2 * x", "name": "sleeper"}]}',0,1.79891252228145766258e+09);
CREATE TABLE sets (
	name TEXT NOT NULL, 
	version TEXT NOT NULL, 
	PRIMARY KEY (name), 
	FOREIGN KEY(version) REFERENCES set_versions (version)
);
INSERT INTO "sets" VALUES('set-5e059a89','12e2e9a4f3de27cddd43fec7');
INSERT INTO "sets" VALUES('set-96c87769','61167bbd6051c7623d7b91e3');
CREATE TABLE shared_results (
	id TEXT NOT NULL, 
	name TEXT NOT NULL, 
	version TEXT NOT NULL, 
	device TEXT NOT NULL, 
	"key" TEXT NOT NULL, 
	holder TEXT, 
	leased_until DOUBLE NOT NULL, 
	result JSON, 
	published_at DOUBLE, 
	PRIMARY KEY (id)
);
INSERT INTO "shared_results" VALUES('e3927ccfd5d449ab4525a804e55291c990edbc309e611ac1509ebac2d84187ff','f','1','h','k',NULL,0.0,'{"origin": "o", "checked": "none", "ranking": [{"name": "a", "tunable": "a", "params": {}, "time_us": 1.0}]}',1.79891252218845176693e+09);
CREATE TABLE sweep_jobs (
	sweep TEXT NOT NULL, 
	position BIGINT NOT NULL, 
	job TEXT NOT NULL, 
	PRIMARY KEY (sweep, position), 
	FOREIGN KEY(sweep) REFERENCES sweeps (id), 
	FOREIGN KEY(job) REFERENCES jobs (id)
);
INSERT INTO "sweep_jobs" VALUES('0f3a75e83e9c41cbaf0e3c45d3061967',0,'9b5c0f6115fc4f6bb9798f463755501e');
INSERT INTO "sweep_jobs" VALUES('0f3a75e83e9c41cbaf0e3c45d3061967',1,'e9e57433ad10498883fc7041cdc0ce2c');
CREATE TABLE sweeps (
	id TEXT NOT NULL, 
	version TEXT NOT NULL, 
	device TEXT NOT NULL, 
	skipped BIGINT NOT NULL, 
	cancelled BOOLEAN NOT NULL, 
	created_at DOUBLE NOT NULL, 
	PRIMARY KEY (id), 
	FOREIGN KEY(version) REFERENCES set_versions (version), 
	FOREIGN KEY(device) REFERENCES devices (id)
);
INSERT INTO "sweeps" VALUES('0f3a75e83e9c41cbaf0e3c45d3061967','12e2e9a4f3de27cddd43fec7','cpu-amd-epyc-0f1c5cb5.7857205e',0,0,1.79891252060961794848e+09);
CREATE TABLE tokens (
	id TEXT NOT NULL, 
	digest TEXT NOT NULL, 
	name TEXT NOT NULL, 
	scope TEXT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	revoked_at DOUBLE, 
	expires_at DOUBLE, 
	PRIMARY KEY (id)
);
INSERT INTO "tokens" VALUES('2e3dc72f0603','aaa9805a2cb45f8b138720ecb406c3497a95ba73e4dc50447361199f1783659a','','tune',1.79891253554169511796e+09,NULL,NULL);
CREATE TABLE winners (
	version TEXT NOT NULL, 
	device TEXT NOT NULL, 
	"key" TEXT NOT NULL, 
	job TEXT NOT NULL, 
	cold BOOLEAN NOT NULL, 
	ranking JSON NOT NULL, 
	updated_at DOUBLE NOT NULL, 
	problem JSON NOT NULL, search JSON, pinned TEXT, 
	PRIMARY KEY (version, device, "key"), 
	FOREIGN KEY(device) REFERENCES devices (id), 
	FOREIGN KEY(version) REFERENCES set_versions (version)
);
INSERT INTO "winners" VALUES('12e2e9a4f3de27cddd43fec7','cpu-amd-epyc-0f1c5cb5.7857205e','N=100','54c694c3567b47f4bb9a76fce12793df',0,'[{"name": "k", "tunable": "k", "params": {}, "time_us": 0.011588, "spread": 0.0994, "build": {"digest": "6de6a641d445988074327afe4b4f6e80d2ef52bd1ff4f5daafe8a3b3aaa08572", "symbols": ["shapetune_0_0"], "unit": "86202936be788f481561fe1cbf2584ce", "alignment": 16}}, {"name": "slow", "tunable": "slow", "params": {}, "time_us": 4.5601, "build": {"digest": "9995f9fdeac8f8d9c05c6d40c7e3a403f4c1ad19816ee989c06b0d2403170bf3", "symbols": ["shapetune_0_0"], "unit": "af5e4b4d0d93ec85f86a2d179fcebfe5", "alignment": 64}}]',1.7989125201185860634e+09,'{"N": 100}',NULL,'slow');
INSERT INTO "winners" VALUES('12e2e9a4f3de27cddd43fec7','cpu-amd-epyc-0f1c5cb5.7857205e','N=1','9b5c0f6115fc4f6bb9798f463755501e',0,'[{"name": "k", "tunable": "k", "params": {}, "time_us": 0.003446, "spread": 0.0479, "build": {"digest": "6de6a641d445988074327afe4b4f6e80d2ef52bd1ff4f5daafe8a3b3aaa08572", "symbols": ["shapetune_0_0"], "unit": "86202936be788f481561fe1cbf2584ce", "alignment": 16}}, {"name": "slow", "tunable": "slow", "params": {}, "time_us": 3.9664, "build": {"digest": "9995f9fdeac8f8d9c05c6d40c7e3a403f4c1ad19816ee989c06b0d2403170bf3", "symbols": ["shapetune_0_0"], "unit": "af5e4b4d0d93ec85f86a2d179fcebfe5", "alignment": 64}}]',1.79891252114034056667e+09,'{"N": 1}',NULL,NULL);
INSERT INTO "winners" VALUES('12e2e9a4f3de27cddd43fec7','cpu-amd-epyc-0f1c5cb5.7857205e','N=2','e9e57433ad10498883fc7041cdc0ce2c',0,'[{"name": "k", "tunable": "k", "params": {}, "time_us": 0.004256, "spread": 0.0941, "build": {"digest": "6de6a641d445988074327afe4b4f6e80d2ef52bd1ff4f5daafe8a3b3aaa08572", "symbols": ["shapetune_0_0"], "unit": "86202936be788f481561fe1cbf2584ce", "alignment": 16}}, {"name": "slow", "tunable": "slow", "params": {}, "time_us": 4.3879, "build": {"digest": "9995f9fdeac8f8d9c05c6d40c7e3a403f4c1ad19816ee989c06b0d2403170bf3", "symbols": ["shapetune_0_0"], "unit": "af5e4b4d0d93ec85f86a2d179fcebfe5", "alignment": 64}}]',1.79891252181967592244e+09,'{"N": 2}',NULL,NULL);
CREATE TABLE workers (
	id TEXT NOT NULL, 
	device TEXT NOT NULL, 
	confined BOOLEAN NOT NULL, 
	refusal TEXT, 
	seen_at DOUBLE NOT NULL, 
	PRIMARY KEY (id), 
	FOREIGN KEY(device) REFERENCES devices (id)
);
CREATE INDEX ix_set_versions_name ON set_versions (name);
CREATE INDEX ix_jobs_slot ON jobs (slot);
CREATE UNIQUE INDEX one_active_job ON jobs (slot) WHERE status IN ('queued', 'running');
CREATE INDEX recent_winners ON winners (version, device, updated_at);
CREATE INDEX recent_jobs ON jobs (created_at);
CREATE INDEX jobs_in_line ON jobs (device, status, priority, created_at) WHERE status IN ('queued', 'running');
CREATE INDEX jobs_of_a_token ON jobs (token, priority) WHERE status IN ('queued', 'running');
CREATE INDEX ix_sweep_jobs_job ON sweep_jobs (job);
CREATE INDEX ix_misses_last_at ON misses (last_at);
CREATE UNIQUE INDEX ix_tokens_digest ON tokens (digest);
CREATE INDEX ix_changes_name ON changes (name);
CREATE INDEX ix_changes_at ON changes (at);
CREATE INDEX ix_imported_tunes_name ON imported_tunes (name);
COMMIT;
