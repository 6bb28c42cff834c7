"""Other projects judge what Postern gives them: OpenTelemetry's definitions, and promtool.

`make test-monitoring` runs this, and says in OPENTELEMETRY where the definitions are.
"""

import json
import os
import re
import sys
from pathlib import Path

import pytest
import yaml
from google.protobuf import json_format

from collector import append, attributes, export
from lab.network import DENIED
from lab.system import sh
from lab.world import CHECKOUT
from logs import HOSTILE, event, lookup, notice

OPENTELEMETRY = Path(os.environ["OPENTELEMETRY"])
sys.path.append(str(OPENTELEMETRY))
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as service  # noqa: E402
from opentelemetry.proto.logs.v1.logs_pb2 import SeverityNumber  # noqa: E402

ALERTS = CHECKOUT / "tools/packaging/monitoring/alerts.yaml"
RULES = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]
DASHBOARD = json.loads(ALERTS.with_name("dashboard.json").read_text())
QUERIES = [re.sub(r"\$__\w+", "5m", target["expr"]).replace("$instance", ".*")
           for panel in DASHBOARD["panels"] for target in panel["targets"]]


@pytest.fixture
def sent(own_postern, collector):
    """A request with a real run's events, and made-up ones for the other fields and types."""
    append(own_postern, lookup(HOSTILE, verdict="quiet", seq=1),
           event(None, direction="inbound", method="PURGE", path="/", labels={"a": "1"}, seq=2),
           notice("novel", more=[1.5, False, None, {"a": -1 << 63}, ""], seq=3))
    result = own_postern.run("sh", "-c", f"curl denied.test; curl {DENIED.v4}; curl allowed.test",
                             allow=["allowed.test"])
    assert result.status == 0, result.stderr
    assert export(own_postern, collector).status == 0
    assert set(collector.values("postern.verdict")) >= {"allow", "deny", "notice"}
    return collector.requests[0].body


def test_a_request_is_the_canonical_json_of_the_official_message(sent, collector):
    message = json_format.ParseDict(sent, service.ExportLogsServiceRequest())
    again = service.ExportLogsServiceRequest.FromString(message.SerializeToString())
    assert json_format.MessageToDict(again, use_integers_for_enums=True) == sent
    for record in collector.accepted:
        name = SeverityNumber.Name(record["severityNumber"])
        assert name == f"SEVERITY_NUMBER_{record['severityText']}"


def test_every_attribute_outside_our_namespace_is_a_standard_one(sent, collector):
    standard = {name for path in OPENTELEMETRY.rglob("*_attributes.py") for name in re.findall(
        r'Final = \(?\s*"([\w.]+)"\s*\)?\n"""\n(?!Deprecated: (?!.*:py:))', path.read_text())}
    owners = [*collector.accepted, *(each["resource"] for each in sent["resourceLogs"])]
    used = {key for owner in owners for key in attributes(owner) if not key.startswith("postern.")}
    assert len(used) > 15 and used - standard == set()


def test_the_official_partial_success_is_understood(own_postern, collector):
    append(own_postern, 1, 2, 3)
    collector.answers = [(200, json_format.MessageToJson(service.ExportLogsServiceResponse(
        partial_success={"rejected_log_records": 2, "error_message": "too old"})), {})]
    assert "rejected 2 of the events from seq 1 to 3: too old" in export(
        own_postern, collector).stderr


def promtool_test(tmp_path, tests):
    (tmp_path / "tests.yaml").write_text(yaml.safe_dump({"rule_files": [str(ALERTS)],
                                                         "tests": tests}))
    assert "SUCCESS" in sh("promtool", "test", "rules", tmp_path / "tests.yaml")


# For each alert: series with their values a minute on a calm host, and on one where it must fire.
CASES = {
    "PosternDown": [('up{job="postern",', "1x28 0 1", "0x30")],
    "PosternLogFailing": [("postern_log_failing{", "0x30", "1x30")],
    "PosternEventsLost": [("postern_events_lost_total{", "5x30", "0x25 1x5")],
    "PosternReloadFailed": [('postern_reloads_total{result="failed",', "1x30", "0x25 1x5"),
                            ('postern_reloads_total{result="ok",', "0+1x30", "0x30")],
    "PosternLookupsFailing": [("postern_dns_failures_total{", "0+4x30", "0+6x30"),
                              ("postern_dns_latency_seconds_count{", "0+100x30", "0+100x30")],
    "PosternLookupsDropped": [("postern_dns_dropped_total{", "0x27 9x3", "0+1x30")],
    "PosternResolverRestarting": [("postern_resolver_restarts_total{", "0x25 1x5", "0+1x30")],
    "PosternAddressTableFilling": [("postern_learned_addresses{", "89x30", "91x30"),
                                   ("postern_learned_addresses_limit{", "100x30", "100x30")],
    "PosternSandboxDeniedOften": [
        ('postern_sandbox_denials_total{verdict="deny",', "0+50x30", "0+70x30"),
        ('postern_sandbox_denials_total{verdict="would-deny",', "0+70x30", "0x30")],
}


def test_each_alert_fires_on_the_troubled_host_alone(tmp_path):
    sh("promtool", "check", "rules", "--lint-fatal", ALERTS)
    assert set(CASES) == {rule["alert"] for rule in RULES}
    promtool_test(tmp_path, [{
        "name": alert, "interval": "1m",
        "input_series": [{"series": f'{start}instance="{host}"}}', "values": values}
                         for start, *both in series for host, values in zip(("calm", "bad"), both)],
        "promql_expr_test": [{
            "expr": 'count by (alertname, instance) (ALERTS{alertstate="firing"})',
            "eval_time": "30m",
            "exp_samples": [{"labels": f'{{alertname="{alert}",instance="bad"}}', "value": 1}]}],
    } for alert, series in CASES.items()])


def test_every_query_finds_series_among_those_that_the_daemon_serves(own_postern, tmp_path):
    own_postern.sandbox()
    text = sh("curl", "-fsS", "--unix-socket", own_postern.socket, "http://localhost/metrics")
    sh("promtool", "check", "metrics", stdin=text)
    served = [line.rsplit(" ", 1)[0] for line in text.splitlines() if not line.startswith("#")]
    named = re.findall(r"postern_\w+", json.dumps([RULES, DASHBOARD]))
    assert set(named) <= {series.split("{")[0] for series in served}

    # Without its threshold, an alert's query has a result too.
    alerts = [re.sub(r" (>|==) [\d.]+$", "", rule["expr"]) for rule in RULES]
    promtool_test(tmp_path, [{
        "interval": "1m",
        "input_series": [{"series": series, "values": "1+1x10"}
                         for series in [*served, 'up{job="postern"}']],
        "promql_expr_test": [{"expr": f"count({query}) > bool 0", "eval_time": "10m",
                              "exp_samples": [{"labels": "{}", "value": 1}]}
                             for query in QUERIES + alerts]}])


def test_systemd_accepts_the_unit(binary, tmp_path):
    unit = tmp_path / "postern-export.service"
    unit.write_text((CHECKOUT / "tools/packaging" / unit.name).read_text().replace(
        "/usr/local/bin/postern", str(binary)))
    assert unit.name not in sh("sh", "-c", 'systemd-analyze verify "$0" 2>&1', unit)
