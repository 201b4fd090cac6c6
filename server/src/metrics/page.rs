//! The metrics of one scrape.

use std::collections::BTreeMap;

use prometheus::TextEncoder;
use prometheus::core::Collector;
use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};
use weir_types::{Result, SqlError};

#[derive(Default)]
pub struct Page(BTreeMap<String, MetricFamily>);

/// A metric that is about to get a sample.
pub struct Family<'a>(&'a mut MetricFamily);

impl Page {
    pub fn gauge(&mut self, name: &str, help: &str) -> Family<'_> {
        self.family(name, help, MetricType::GAUGE)
    }

    pub fn counter(&mut self, name: &str, help: &str) -> Family<'_> {
        self.family(name, help, MetricType::COUNTER)
    }

    fn family(&mut self, name: &str, help: &str, kind: MetricType) -> Family<'_> {
        Family(self.0.entry(name.to_owned()).or_insert_with(|| {
            let mut family = MetricFamily::default();
            family.set_name(name.to_owned());
            family.set_help(help.to_owned());
            family.set_field_type(kind);
            family
        }))
    }

    pub fn collect(&mut self, collector: &dyn Collector) {
        self.0.extend(collector.collect().into_iter().map(|it| (it.name().to_owned(), it)));
    }

    pub fn encode(self) -> Result<String> {
        let families: Vec<_> =
            self.0.into_values().filter(|family| !family.get_metric().is_empty()).collect();
        TextEncoder::new().encode_to_string(&families).map_err(SqlError::internal)
    }
}

impl Family<'_> {
    pub fn add(self, labels: &[(&str, &str)], value: f64) {
        let pair = |&(name, value): &(&str, &str)| {
            let mut pair = LabelPair::default();
            pair.set_name(name.to_owned());
            pair.set_value(value.to_owned());
            pair
        };
        let mut metric = Metric::from_label(labels.iter().map(pair).collect());
        if self.0.get_field_type() == MetricType::COUNTER {
            let mut counter = Counter::default();
            counter.set_value(value);
            metric.set_counter(counter);
        } else {
            let mut gauge = Gauge::default();
            gauge.set_value(value);
            metric.set_gauge(gauge);
        }
        self.0.mut_metric().push(metric);
    }
}
