//! A broker with logins, TLS and ACLs. The harness itself uses its open listener.
#![expect(unsafe_code, reason = "librdkafka's CreateAcls has no safe binding")]

use std::ffi::CString;
use std::ptr::{null, null_mut};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use rdkafka::bindings::{
    self as sys, rd_kafka_AclOperation_t as Operation, rd_kafka_AclPermissionType_t as Permission,
    rd_kafka_ResourcePatternType_t as Pattern, rd_kafka_ResourceType_t as Kind,
};

use super::Kafka;
use crate::harness::{PATIENCE, free_port};

impl Kafka {
    /// Its user `weir` has the password `sesame`, and no rights but those that tests grant.
    pub fn secured() -> &'static Kafka {
        static SECURED: LazyLock<Kafka> =
            LazyLock::new(|| Kafka::launch(vec![free_port(), free_port()], String::new()));
        &SECURED
    }

    /// The port of `sasl_plaintext`, `sasl_ssl`, `ssl` or `mutual`.
    pub fn listener(&self, name: &str) -> u16 {
        let names = ["sasl_plaintext", "sasl_ssl", "ssl", "mutual"];
        let index = names.iter().position(|known| *known == name).unwrap();
        self.secured_ports[index / 2] + index as u16 % 2
    }

    /// The path of `ca.pem`, `weir.pem` or `weir.key`.
    pub fn file(&self, name: &str) -> String {
        self.folder.join(name).display().to_string()
    }

    /// Lets `weir` do these to a `topic`, `group` or `transactional id`. A final `*` makes the name
    /// a prefix. Returns once that is in force.
    pub fn grant(&self, kind: &str, name: &str, operations: &[&str]) {
        let kind = match kind {
            "topic" => Kind::RD_KAFKA_RESOURCE_TOPIC,
            "group" => Kind::RD_KAFKA_RESOURCE_GROUP,
            "transactional id" => Kind::RD_KAFKA_RESOURCE_TRANSACTIONAL_ID,
            other => panic!("there is no resource {other}"),
        };
        let (name, pattern) = match name.strip_suffix('*') {
            Some(prefix) => (prefix, Pattern::RD_KAFKA_RESOURCE_PATTERN_PREFIXED),
            None => (name, Pattern::RD_KAFKA_RESOURCE_PATTERN_LITERAL),
        };
        let (name, admin) = (CString::new(name).unwrap(), self.admin());
        let client = admin.inner().native_ptr();
        for &wanted in operations {
            // SAFETY: the client and the texts outlive the calls, which copy them. The binding, the
            // event and the queue are released once each, after their last use.
            unsafe {
                let mut binding = sys::rd_kafka_AclBinding_new(
                    kind,
                    name.as_ptr(),
                    pattern,
                    c"User:weir".as_ptr(),
                    c"*".as_ptr(),
                    operation(wanted),
                    Permission::RD_KAFKA_ACL_PERMISSION_TYPE_ALLOW,
                    null_mut(),
                    0,
                );
                let queue = sys::rd_kafka_queue_new(client);
                sys::rd_kafka_CreateAcls(client, &mut binding, 1, null(), queue);
                sys::rd_kafka_AclBinding_destroy(binding);
                let event = sys::rd_kafka_queue_poll(queue, PATIENCE.as_millis() as i32);
                assert!(!event.is_null() && sys::rd_kafka_event_error(event) as i32 == 0);
                sys::rd_kafka_event_destroy(event);
                sys::rd_kafka_queue_destroy(queue);
            }
        }
        // The broker learns of changes in order, so it has the ACLs once it has a later topic.
        static GRANTS: AtomicUsize = AtomicUsize::new(0);
        self.create(&format!("_grant-{}", GRANTS.fetch_add(1, Ordering::Relaxed)), 1);
    }
}

fn operation(name: &str) -> Operation {
    match name {
        "Create" => Operation::RD_KAFKA_ACL_OPERATION_CREATE,
        "Delete" => Operation::RD_KAFKA_ACL_OPERATION_DELETE,
        "Describe" => Operation::RD_KAFKA_ACL_OPERATION_DESCRIBE,
        "DescribeConfigs" => Operation::RD_KAFKA_ACL_OPERATION_DESCRIBE_CONFIGS,
        "Read" => Operation::RD_KAFKA_ACL_OPERATION_READ,
        "Write" => Operation::RD_KAFKA_ACL_OPERATION_WRITE,
        other => panic!("there is no operation {other}"),
    }
}
