//! Two things that need the private fields of librdkafka's messages.
//!
//! Its interface takes a timestamp of 0 to mean "now", though 0 is a time like any other. So such
//! a record is produced with a stand-in, which an interceptor replaces before the record is queued.
//! And it allocates to find that a record has no headers, which their length already shows.
#![expect(unsafe_code, reason = "librdkafka has no interface for either")]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::null_mut;

use rdkafka::bindings as sys;
use rdkafka::config::NativeClientConfig;

const _: () = assert!(
    sys::RD_KAFKA_VERSION == 0x0210_00FF,
    "check `Private` against rd_kafka_msg_s in this version of librdkafka's rdkafka_msg.h"
);

const INTERCEPTOR: &CStr = c"weir";
const STAND_IN: i64 = i64::MIN;

/// The start of `rd_kafka_msg_s`, which every `rd_kafka_message_t` is the first field of.
#[repr(C)]
struct Private {
    _public: sys::rd_kafka_message_t,
    _links: [*mut c_void; 2],
    _flags: c_int,
    _timestamp_type: c_int,
    timestamp: i64,
    _parsed_headers: *mut c_void,
    _status: c_int,
    _broker: i32,
    /// Of a consumed record only. They open with their count, so with none this is at most 1.
    header_bytes: i32,
}

/// # Safety
///
/// `message` is a live record that a consumer has read.
pub unsafe fn has_headers(message: *const sys::rd_kafka_message_t) -> bool {
    // SAFETY: the message is the start of a `Private`.
    unsafe { (*message.cast::<Private>()).header_bytes > 1 }
}

/// A record's timestamp, as a producer that [allows zero](allow_zero) takes it.
pub fn timestamp(given: Option<i64>) -> i64 {
    match given {
        None => 0,
        Some(0) => STAND_IN,
        Some(millis) => millis.max(-1),
    }
}

pub fn allow_zero(config: &NativeClientConfig) {
    let name = INTERCEPTOR.as_ptr();
    // SAFETY: the configuration is live. This fails only if the name is taken, and it is not.
    unsafe {
        sys::rd_kafka_conf_interceptor_add_on_new(config.ptr(), name, Some(on_new), null_mut())
    };
}

unsafe extern "C" fn on_new(
    client: *mut sys::rd_kafka_t,
    _: *const sys::rd_kafka_conf_t,
    _: *mut c_void,
    _: *mut c_char,
    _: usize,
) -> sys::rd_kafka_resp_err_t {
    // SAFETY: the client is being made, which is when interceptors may be added.
    unsafe {
        sys::rd_kafka_interceptor_add_on_send(
            client,
            INTERCEPTOR.as_ptr(),
            Some(on_send),
            null_mut(),
        )
    }
}

unsafe extern "C" fn on_send(
    _: *mut sys::rd_kafka_t,
    message: *mut sys::rd_kafka_message_t,
    _: *mut c_void,
) -> sys::rd_kafka_resp_err_t {
    // SAFETY: the message is the start of a `Private`, which no other thread has yet seen.
    let timestamp = unsafe { &mut (*message.cast::<Private>()).timestamp };
    if *timestamp == STAND_IN {
        *timestamp = 0;
    }
    sys::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR
}
